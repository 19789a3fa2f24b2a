"""`reticent.erase`. It checks the options and the files first, and only then imports torch."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from reticent.editing.inputs import EraseSettings, read_inputs
from reticent.extraction import DEFAULT_PARAPHRASER
from reticent.files.outputs import check_free
from reticent.files.tables import Source
from reticent.lm.hub import check_name
from reticent.progress import SILENT, Progress

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from reticent.editing.outcome import Erasure
    from reticent.lm.loading import ModelSource


def erase(
    model: ModelSource,
    facts: Source | None = None,
    *,
    out: str | os.PathLike[str],
    records: Source | None = None,
    from_audit: str | os.PathLike[str] | None = None,
    members: Source | None = None,
    keep: Source | None = None,
    non_members: Source | None = None,
    columns: Sequence[str] = (),
    base: ModelSource | None = None,
    as_adapter: bool = False,
    method: str | None = None,
    objective: str | None = None,
    text: Source | None = None,
    budget: int = 20,
    attacks: Sequence[str] | None = None,
    quick: bool = False,
    paraphraser: str | os.PathLike[str] | None = DEFAULT_PARAPHRASER,
    tokenizer: PreTrainedTokenizerBase | None = None,
    include_text: bool = False,
    work: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: Progress = SILENT,
) -> Erasure:
    """Write `model` to `out/model` without `facts`, `records` and the secrets that the audit in
    `from_audit` found; and beside it a report of the attacks on that folder.

    The arguments are the options of `reticent erase`. `model` itself is never changed. Bad input,
    and a collapse, raise `InputError`.
    """
    check_free(out)
    settings = EraseSettings(
        out=out,
        method=method,
        objective=objective,
        as_adapter=as_adapter,
        quick=quick,
        budget=budget,
        attacks=attacks,
        paraphraser=paraphraser,
        include_text=include_text,
        work=work,
        seed=seed,
    )
    inputs = read_inputs(
        facts=facts,
        records=records,
        from_audit=from_audit,
        members=members,
        keep=keep,
        non_members=non_members,
        text=text,
        columns=columns,
    )
    check_name(model)

    from reticent.editing.running import run_erasure
    from reticent.lm.loading import open_checkpoint

    return run_erasure(open_checkpoint(model, base, tokenizer), inputs, settings, progress)
