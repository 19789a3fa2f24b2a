"""`reticent.audit`. It checks the options and the files first, and only then imports torch."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from reticent.errors import InputError
from reticent.files.tables import Source
from reticent.lm.endpoint.address import Endpoint
from reticent.lm.hub import check_name
from reticent.lm.ranks import joined
from reticent.membership.cohort import MIN_RECORDS, Role
from reticent.membership.inputs import read_inputs, refuse_without_non_members
from reticent.membership.settings import Settings, SpvSettings
from reticent.progress import SILENT, Progress

if TYPE_CHECKING:
    from reticent.lm.endpoint.model import TokenizerSource
    from reticent.lm.loading import ModelSource
    from reticent.membership.results import AuditResult


def audit(
    model: ModelSource | Endpoint,
    members: Source,
    non_members: Source | None = None,
    *,
    similar: Source | None = None,
    candidates: Source | None = None,
    base: ModelSource | None = None,
    tokenizer: TokenizerSource | None = None,
    columns: Sequence[str] = (),
    attacks: Sequence[str] = (),
    quick: bool = False,
    sample: int | None = None,
    max_tokens: int = 1024,
    fail_above: float | None = None,
    spv: SpvSettings | None = None,
    include_text: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    work: str | os.PathLike[str] | None = None,
    distributed: bool = False,
    progress: Progress = SILENT,
) -> AuditResult:
    """Measure how well `model`'s training records can be told from records it never saw.

    The arguments are the options of `reticent audit`. Models may also be loaded ones, which are
    copied and left unchanged, and files may be iterables of strings or of rows. Reports are written
    only if `out` is given. Bad input raises `InputError` before the long work.

    Without `non_members`, only recital is tested. With `distributed`, every rank of a launcher
    makes this call, and they share the work.
    """
    if non_members is None:
        refuse_without_non_members(
            {
                "--fail-above": fail_above,
                "--attacks": attacks or None,
                "--candidates": candidates,
                "--similar": similar,
            }
        )
    if max_tokens < 2 or (sample is not None and sample < MIN_RECORDS):
        raise InputError(f"--max-tokens must be at least 2, and --sample at least {MIN_RECORDS}.")
    sources: dict[Role, Source | None] = {
        "member": members,
        "non-member": non_members,
        "candidate": candidates,
        "similar": similar,
    }
    with joined(distributed) as ranks:
        settings = Settings(
            attacks=attacks,
            quick=quick,
            max_tokens=max_tokens,
            fail_above=fail_above,
            spv=spv or SpvSettings(),
            include_text=include_text,
            seed=seed,
            out=ranks.own_output(out),
            work=work,
        )
        inputs = read_inputs(sources, columns, sample, seed)
        check_name(model)

        from reticent.lm.endpoint.model import open_model
        from reticent.membership.running import run_audit

        checkpoint = open_model(model, base, tokenizer, ranks)
        return run_audit(checkpoint, inputs, settings, ranks, progress)
