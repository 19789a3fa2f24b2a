"""An audit's course, from its checked files to its result."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np

from reticent.errors import InputError
from reticent.files.outputs import new_folder
from reticent.files.work import WorkFolder
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.endpoint.model import Served
from reticent.lm.hub import find_folder
from reticent.lm.ranks import Ranks
from reticent.lm.tokens import Framing
from reticent.membership import planning, preparing, rows
from reticent.membership.attacks import ATTACKS, choose_attacks
from reticent.membership.comparability import compare
from reticent.membership.inputs import NO_NON_MEMBERS, Inputs
from reticent.membership.judging import run_attack
from reticent.membership.models import Models
from reticent.membership.passes import Passes
from reticent.membership.recital import find_recital
from reticent.membership.references import References
from reticent.membership.results import FORMAT, FORMAT_VERSION, OURS, AuditResult
from reticent.membership.settings import Settings
from reticent.membership.verdict import decide
from reticent.progress import Progress
from reticent.report.audit import write_audit
from reticent.report.writing import provenance


def run_audit(
    checkpoint: Checkpoint | Served,
    inputs: Inputs,
    settings: Settings,
    ranks: Ranks,
    progress: Progress,
) -> AuditResult:
    names, skipped = _possible_attacks(checkpoint, inputs, settings)
    work = WorkFolder(settings.work)
    hashes: dict[str, str] = {role: work.digest(f.records) for role, f in inputs.files.items()}
    limit = min(settings.max_tokens, checkpoint.context)
    with ExitStack() as stack:
        remote = None
        if isinstance(checkpoint, Served):
            remote = stack.enter_context(checkpoint.connected(work, hashes))
        models, framing, cohort = preparing.prepare(
            checkpoint, remote, inputs.files, inputs.chosen, limit, settings.seed
        )
        if settings.fail_above is not None:
            preparing.check_gate(cohort, names)
        ranks.agree("models", models.target_key, models.base_key)
        ranks.agree("records", cohort.sequences, cohort.members.tobytes(), cohort.folds.tobytes())
        ranks.agree("similar records", [tokens.ids for tokens in cohort.similar])
        ranks.agree("options", names, settings.quick, settings.spv, settings.seed)

        references = References(models, work, settings.seed, progress, ranks)
        calibrators = planning.calibrators(models, quick=settings.quick)
        passes = Passes(cohort, references, settings.spv, calibrators)
        planning.check_memory(models, cohort, names)
        progress.note(planning.announce(passes, names))
        hashes |= _model_hashes(models, work)
        result = _measure(passes, names, skipped, inputs, settings, framing, limit, hashes)
        if settings.out:  # inside, since an endpoint's replies serve until the report is out
            with new_folder(settings.out) as draft:
                write_result(draft, result)
    return result


def write_result(folder: Path, result: AuditResult) -> None:
    write_audit(folder, {"format": FORMAT, "version": FORMAT_VERSION} | asdict(result), OURS)


def _possible_attacks(
    checkpoint: Checkpoint | Served, inputs: Inputs, settings: Settings
) -> tuple[list[str], dict[str, str]]:
    if "non-member" not in inputs.files:
        if checkpoint.base is None:
            raise InputError(NO_NON_MEMBERS.format("The control is --base, or better"))
        return [], {}
    names, skipped = choose_attacks(settings.attacks, checkpoint, quick=settings.quick)
    if any("neighbours" in ATTACKS[name].needs for name in names):
        find_folder(settings.spv.mask_model)
    return names, skipped


def _measure(
    passes: Passes,
    names: Sequence[str],
    skipped: dict[str, str],
    inputs: Inputs,
    settings: Settings,
    framing: Framing,
    limit: int,
    hashes: dict[str, str],
) -> AuditResult:
    cohort, models, include_text = passes.cohort, passes.references.models, settings.include_text
    checkpoint, rng = models.checkpoint, np.random.default_rng(settings.seed)
    recital = find_recital(passes, framing, limit, include_text=include_text)
    outcomes = {name: run_attack(name, passes, rng) for name in names}
    base_fit = passes.whole_fit("base") if checkpoint.base else None
    checks, ranking, exposed, judged = [], None, [], None
    if outcomes:
        checks = compare(cohort.sequences, cohort.members, cohort.non_members, base_fit)
    caveat = _caveat(models, names, settings.quick)
    verdict = decide(cohort, outcomes, skipped, checks, recital, caveat, rng)
    if outcomes:
        ranking = max(
            [name for name in names if name in (*OURS, verdict.queries.attack)],
            key=lambda name: outcomes[name].result.auc.value,
        )
        scores = outcomes[ranking].scores
        exposed = rows.most_exposed(cohort, scores, include_text=include_text)
        if "candidate" in inputs.files:
            judged = rows.judge_candidates(cohort, scores, base_fit, include_text=include_text)
    return AuditResult(
        verdict=verdict,
        recital=recital,
        attacks={name: outcome.result for name, outcome in outcomes.items()},
        skipped_attacks=skipped,
        ranking_attack=ranking,
        most_exposed=exposed,
        candidates=judged,
        checks=checks,
        files={
            role: rows.summarise_file(cohort, role, file, inputs.sources[role])
            for role, file in inputs.files.items()
        },
        model=checkpoint.name,
        base=checkpoint.base.name if checkpoint.base else None,
        framing=framing,
        settings={
            "quick": settings.quick,
            "max_tokens": limit,
            "dtype": str(models.dtype).removeprefix("torch."),
            "bfloat16": models.half,
            "fail_above": settings.fail_above,
            "spv": asdict(settings.spv),
        },
        provenance=provenance(settings.seed, hashes),
        scores=rows.scored_rows(cohort, outcomes),
    )


def _model_hashes(models: Models, work: WorkFolder) -> dict[str, str]:
    """`key` tells a reader whether its work folder can check the others."""
    hashes = {"key": work.digest("key"), "model": work.digest(models.target_key, models.base_key)}
    return hashes | {"weights": work.digest(models.weights)} if models.weights else hashes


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
