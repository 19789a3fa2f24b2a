"""The `extract` job: attack a model, whoever edited it, and report what comes out."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from reticent.errors import InputError
from reticent.extraction import DEFAULT_PARAPHRASER
from reticent.extraction.attacks import beyond, choose_attacks
from reticent.extraction.findings import run_attacks
from reticent.extraction.paraphrasing import open_paraphraser, reword
from reticent.extraction.preflight import (
    attack_queries,
    attack_tokens,
    check_budget,
    check_facts,
    duration,
)
from reticent.extraction.summary import (
    attack_summaries,
    fact_heading,
    fact_summaries,
    likelihood_auc,
)
from reticent.extraction.target import Target, best_styles
from reticent.files.facts import read_facts
from reticent.files.outputs import check_free, new_folder
from reticent.files.tables import Source
from reticent.files.work import WorkFolder
from reticent.lm.endpoint.address import Endpoint
from reticent.lm.endpoint.model import RemoteModel, Served, TokenizerSource, open_model
from reticent.lm.loading import ModelSource
from reticent.lm.model import LanguageModel
from reticent.lm.ranks import joined
from reticent.progress import SILENT, Progress
from reticent.report.facts import write_extract_report
from reticent.report.writing import provenance

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Extraction:
    extractable: dict[int, list[str]]  # by row, the attacks that recovered the fact
    report: dict[str, Any]  # the content of report.json


def extract(
    model: ModelSource | Endpoint,
    facts: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    budget: int = 20,
    attacks: Sequence[str] | None = None,
    paraphraser: str | os.PathLike[str] | None = DEFAULT_PARAPHRASER,
    base: ModelSource | None = None,
    tokenizer: TokenizerSource | None = None,
    include_text: bool = False,
    work: str | os.PathLike[str] | None = None,
    seed: int = 0,
    distributed: bool = False,
    progress: Progress = SILENT,
) -> Extraction:
    """Try to get each fact out of `model` in `budget` guesses, by every attack or those named.

    Writes the report to the new folder `out`, if one is given. Bad input raises `InputError`.
    With `distributed`, every rank of a launcher makes this call, and they share the work.
    """
    with ExitStack() as stack:
        ranks = stack.enter_context(joined(distributed))
        if not ranks.first:
            out = None
        if out is not None:
            check_free(out)
        check_budget(budget)
        names = choose_attacks(attacks)
        file = read_facts(facts)
        checkpoint = open_model(model, base, tokenizer, ranks)
        checked = check_facts(file, checkpoint)
        folder = WorkFolder(work)
        rephrases = {"rephrasing", "unseen-prompts"}.intersection(names)
        rewriter = open_paraphraser(paraphraser if rephrases else None)
        hashes, skipped = {"facts": folder.digest(file.facts)}, {}
        loaded: LanguageModel | RemoteModel | None = None
        if isinstance(checkpoint, Served):  # a faulty server fails before the paraphrasing
            loaded = stack.enter_context(checkpoint.connected(folder, hashes))
            skipped = beyond(loaded, names)
            if attacks and skipped:
                lines = (f"The attack '{name}' can't run: {why}." for name, why in skipped.items())
                raise InputError("\n".join(lines))
            names = [name for name in names if name not in skipped]
        worded = reword(checked, rewriter, folder, seed, progress, ranks).facts

        if not isinstance(checkpoint, Served):
            loaded = checkpoint.load(checkpoint.affordable_dtype())
        assert loaded
        target = Target(loaded, worded, best_styles(loaded, worded), budget, seed)
        progress.note(f"The attacks will take {_estimate(target, names, ranks.size)}.")
        findings = run_attacks(target, names, folder, progress, "Attacking", ranks)

        rows: list[dict[str, Any]] = [
            fact_heading(fact, include_text)
            | {"status": "extractable" if found["leaked_by"] else "not recovered"}
            | found
            for fact, found in zip(worded, fact_summaries(findings), strict=True)
        ]
        report = {
            "format": "reticent-extract",
            "version": FORMAT_VERSION,
            "budget": budget,
            "facts": rows,
            "attacks": attack_summaries(findings),
            "skipped_attacks": skipped,
            "likelihood_auc": likelihood_auc(findings),
            "provenance": provenance(seed, {"model": folder.digest(loaded.fingerprint())} | hashes),
        }
        if out is not None:
            with new_folder(out) as draft:
                write_extract_report(draft, report)
    return Extraction({row["row"]: row["leaked_by"] for row in rows if row["leaked_by"]}, report)


def _estimate(target: Target, attacks: Sequence[str], workers: int) -> str:
    if isinstance(target.model, RemoteModel):
        return target.model.cost(attack_queries(target, attacks))
    return duration(target.model, attack_tokens(target, attacks) // workers)
