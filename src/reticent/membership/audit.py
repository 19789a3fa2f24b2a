"""The audit from end to end."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np

from reticent.errors import InputError
from reticent.files.outputs import check_free, new_folder
from reticent.files.tables import Source
from reticent.files.work import WorkFolder
from reticent.lm.endpoint.address import Endpoint
from reticent.lm.endpoint.model import Served, TokenizerSource, open_model
from reticent.lm.loading import ModelSource, find_folder
from reticent.lm.ranks import joined
from reticent.membership import planning, preparing, rows
from reticent.membership.attacks import ATTACKS, choose_attacks
from reticent.membership.cohort import MIN_RECORDS, Role, choose_rows
from reticent.membership.comparability import compare
from reticent.membership.judging import run_attack
from reticent.membership.models import Models
from reticent.membership.passes import Passes
from reticent.membership.recital import find_recital
from reticent.membership.references import References
from reticent.membership.results import FORMAT, FORMAT_VERSION, OURS, AuditResult
from reticent.membership.settings import SpvSettings
from reticent.membership.verdict import decide
from reticent.progress import SILENT, Progress
from reticent.report.audit import write_audit
from reticent.report.writing import provenance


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
        preparing.refuse_without_non_members(
            {
                "--fail-above": fail_above,
                "--attacks": attacks or None,
                "--candidates": candidates,
                "--similar": similar,
            }
        )
    if max_tokens < 2 or (sample is not None and sample < MIN_RECORDS):
        raise InputError(f"--max-tokens must be at least 2, and --sample at least {MIN_RECORDS}.")
    spv = spv or SpvSettings()
    sources: dict[Role, Source | None] = {
        "member": members,
        "non-member": non_members,
        "candidate": candidates,
        "similar": similar,
    }
    with ExitStack() as stack:
        ranks = stack.enter_context(joined(distributed))
        if not ranks.first:
            out = None
        if out is not None:
            check_free(out)
        files = preparing.read_files(sources, columns)
        chosen = choose_rows(files, sample, seed)
        checkpoint = open_model(model, base, tokenizer, ranks)
        if non_members is None and checkpoint.base is None:
            raise InputError(preparing.NO_NON_MEMBERS.format("The control is --base, or better"))
        names, skipped = choose_attacks(attacks, checkpoint, quick=quick)
        if non_members is None:
            names, skipped = [], {}
        if any("neighbours" in ATTACKS[name].needs for name in names):
            find_folder(spv.mask_model)
        folder = WorkFolder(work)
        hashes: dict[str, str] = {role: folder.digest(file.records) for role, file in files.items()}
        limit = min(max_tokens, checkpoint.context)
        remote = None
        if isinstance(checkpoint, Served):
            remote = stack.enter_context(checkpoint.connected(folder, hashes))
        models, framing, cohort = preparing.prepare(checkpoint, remote, files, chosen, limit, seed)
        if fail_above is not None:
            preparing.check_gate(cohort, names)
        ranks.agree("models", models.target_key, models.base_key)
        ranks.agree("records", cohort.sequences, cohort.members.tobytes(), cohort.folds.tobytes())
        ranks.agree("similar records", [tokens.ids for tokens in cohort.similar])
        ranks.agree("options", names, quick, spv, seed)

        references = References(models, folder, seed, progress, ranks)
        passes = Passes(cohort, references, spv, planning.calibrators(models, quick=quick))
        planning.check_memory(models, cohort, names)
        progress.note(planning.announce(passes, names))
        rng = np.random.default_rng(seed)
        recital = find_recital(passes, framing, limit, include_text=include_text)
        outcomes = {name: run_attack(name, passes, rng) for name in names}
        base_fit = passes.whole_fit("base") if checkpoint.base else None
        checks, ranking, exposed, judged = [], None, [], None
        if outcomes:
            checks = compare(cohort.sequences, cohort.members, cohort.non_members, base_fit)
        caveat = _caveat(models, names, quick)
        verdict = decide(cohort, outcomes, skipped, checks, recital, caveat, rng)
        if outcomes:
            ranking = max(
                [name for name in names if name in (*OURS, verdict.queries.attack)],
                key=lambda name: outcomes[name].result.auc.value,
            )
            scores = outcomes[ranking].scores
            exposed = rows.most_exposed(cohort, scores, include_text=include_text)
            if "candidate" in files:
                judged = rows.judge_candidates(cohort, scores, base_fit, include_text=include_text)
        result = AuditResult(
            verdict=verdict,
            recital=recital,
            attacks={name: outcome.result for name, outcome in outcomes.items()},
            skipped_attacks=skipped,
            ranking_attack=ranking,
            most_exposed=exposed,
            candidates=judged,
            checks=checks,
            files={r: rows.summarise_file(cohort, r, f, sources[r]) for r, f in files.items()},
            model=checkpoint.name,
            base=checkpoint.base.name if checkpoint.base else None,
            framing=framing,
            settings={
                "quick": quick,
                "max_tokens": limit,
                "dtype": str(models.dtype).removeprefix("torch."),
                "bfloat16": models.half,
                "fail_above": fail_above,
                "spv": asdict(spv),
            },
            provenance=provenance(seed, hashes | _model_hashes(models, folder)),
            scores=rows.scored_rows(cohort, outcomes),
        )
        if out is not None:
            with new_folder(out) as draft:
                write_result(draft, result)
    return result


def write_result(folder: Path, result: AuditResult) -> None:
    write_audit(folder, {"format": FORMAT, "version": FORMAT_VERSION} | asdict(result), OURS)


def _model_hashes(models: Models, work: WorkFolder) -> dict[str, str]:
    """`key` tells a reader whether its work folder can check the others."""
    hashes = {"key": work.digest("key"), "model": work.digest(models.target_key, models.base_key)}
    return hashes if models.remote else hashes | {"weights": work.digest(models.fingerprint)}


def _caveat(models: Models, names: Sequence[str], quick: bool) -> str:
    caveats = []
    if "queries" in names and models.base_key is None:
        caveats.append("Without --base this attack is far weaker than a real attacker's.")
    elif "queries" in names and quick:
        caveats.append("Without --quick this attack is much stronger.")
    if models.remote and False not in models.remote.dialect.starts:
        caveats.append(
            "The server scores only after a start token, which hides part of the leak if training "
            "used none."
        )
    return " ".join(caveats)
