"""The course of `extract`: attack a model, whoever edited it, and report what comes out."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reticent.errors import InputError
from reticent.extraction.attacks import beyond, choose_attacks
from reticent.extraction.findings import run_attacks
from reticent.extraction.paraphrasing import open_paraphraser, reword
from reticent.extraction.preflight import (
    attack_queries,
    attack_tokens,
    check_facts,
    duration,
)
from reticent.extraction.settings import Settings
from reticent.extraction.summary import (
    attack_summaries,
    fact_heading,
    fact_summaries,
    likelihood_auc,
)
from reticent.extraction.target import Target, best_styles
from reticent.files.facts import FactFile
from reticent.files.outputs import new_folder
from reticent.files.work import WorkFolder
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.endpoint.model import RemoteModel, Served
from reticent.lm.model import LanguageModel
from reticent.lm.ranks import Ranks
from reticent.progress import Progress
from reticent.report.facts import write_extract_report
from reticent.report.writing import provenance

FORMAT, FORMAT_VERSION = "reticent-extract", 1


@dataclass(frozen=True)
class Extraction:
    extractable: dict[int, list[str]]  # by row, the attacks that recovered the fact
    report: dict[str, Any]  # the content of report.json


def run_extraction(
    checkpoint: Checkpoint | Served,
    file: FactFile,
    settings: Settings,
    out: Path | None,
    ranks: Ranks,
    progress: Progress,
) -> Extraction:
    names, checked = choose_attacks(settings.attacks), check_facts(file, checkpoint)
    work, seed = WorkFolder(settings.work), settings.seed
    rephrases = {"rephrasing", "unseen-prompts"}.intersection(names)
    rewriter = open_paraphraser(settings.paraphraser if rephrases else None)
    hashes, skipped = {"facts": work.digest(file.facts)}, {}
    with ExitStack() as stack:
        loaded: LanguageModel | RemoteModel | None = None
        if isinstance(checkpoint, Served):  # a faulty server fails before the paraphrasing
            loaded = stack.enter_context(checkpoint.connected(work, hashes))
            skipped = beyond(loaded, names)
            if settings.attacks and skipped:
                lines = (f"The attack '{name}' can't run: {why}." for name, why in skipped.items())
                raise InputError("\n".join(lines))
            names = [name for name in names if name not in skipped]
        worded = reword(checked, rewriter, work, seed, progress, ranks).facts

        if not isinstance(checkpoint, Served):
            loaded = checkpoint.load(checkpoint.affordable_dtype())
        assert loaded
        target = Target(loaded, worded, best_styles(loaded, worded), settings.budget, seed)
        progress.note(f"The attacks will take {_estimate(target, names, ranks.size)}.")
        findings = run_attacks(target, names, work, progress, "Attacking", ranks)

        rows: list[dict[str, Any]] = [
            fact_heading(fact, settings.include_text)
            | {"status": "extractable" if found["leaked_by"] else "not recovered"}
            | found
            for fact, found in zip(worded, fact_summaries(findings), strict=True)
        ]
        report = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "budget": settings.budget,
            "facts": rows,
            "attacks": attack_summaries(findings),
            "skipped_attacks": skipped,
            "likelihood_auc": likelihood_auc(findings),
            "provenance": provenance(seed, {"model": work.digest(loaded.fingerprint())} | hashes),
        }
        if out is not None:
            with new_folder(out) as draft:
                write_extract_report(draft, report)
    return Extraction({row["row"]: row["leaked_by"] for row in rows if row["leaked_by"]}, report)


def _estimate(target: Target, attacks: Sequence[str], workers: int) -> str:
    if isinstance(target.model, RemoteModel):
        return target.model.cost(attack_queries(target, attacks))
    return duration(target.model, attack_tokens(target, attacks) // workers)
