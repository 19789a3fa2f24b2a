"""Results for single rows: their scores, the most exposed, the candidates, and the counts."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import stats

from reticent.files.records import RecordFile
from reticent.membership.cohort import Cohort, Entry, Role, Status
from reticent.membership.comparability import compare, explains
from reticent.membership.judging import Outcome
from reticent.membership.results import Candidates, FileSummary, RowResult, ScoredRow
from reticent.membership.statistics import LEVEL, Scores, auc, p_values

MOST_EXPOSED = 20


def scored_rows(cohort: Cohort, outcomes: Mapping[str, Outcome]) -> list[ScoredRow]:
    def scores(entry: Entry) -> dict[str, float]:
        if entry.status == "empty":
            return {}
        index = cohort.index[entry.key]
        return {name: float(outcome.scores[index]) for name, outcome in outcomes.items()}

    return [
        ScoredRow(entry.role, entry.record.row, scores(entry), entry.status == "counted")
        for entry in cohort.entries
        if entry.role != "similar"
    ]


def most_exposed(cohort: Cohort, scores: Scores, *, include_text: bool) -> list[RowResult]:
    members = [e for e in cohort.entries if e.role == "member" and e.status == "counted"]
    members.sort(key=lambda entry: -scores[cohort.index[entry.key]])
    return _row_results(cohort, members[:MOST_EXPOSED], scores, include_text)


def judge_candidates(
    cohort: Cohort, scores: Scores, base_fit: Scores | None, *, include_text: bool
) -> Candidates:
    """A p-value for each candidate, and a rank-sum test of the set against the non-members."""
    candidates = cohort.having("candidate")
    others = cohort.non_members & ~candidates
    checks, p_value, differ = [], 1.0, False
    if others.any():
        test = stats.mannwhitneyu(scores[candidates], scores[others], alternative="greater")
        p_value = float(test.pvalue)
    if min(candidates.sum(), others.sum()) > 1:
        checks = compare(cohort.sequences, candidates, others, base_fit)
        differ = explains(checks, auc(scores[candidates], scores[others]).value)
    entries = [entry for entry in cohort.entries if entry.role == "candidate"]
    rows = _row_results(cohort, entries, scores, include_text)
    if differ:
        summary = (
            "The candidates differ from the non-members even without the fine-tuned model, so "
            "these p-values may measure only that difference."
        )
        return Candidates("can't tell", summary, p_value, checks, rows)
    if p_value <= LEVEL:
        summary = f"The model was trained on at least some of the candidates (p = {p_value:.2g})."
        return Candidates("trained on", summary, p_value, checks, rows)
    summary = f"As a set, the candidates look like non-members (p = {p_value:.2g})."
    return Candidates("no evidence", summary, p_value, checks, rows)


def summarise_file(cohort: Cohort, role: Role, file: RecordFile, source: object) -> FileSummary:
    entries = [entry for entry in cohort.entries if entry.role == role]

    def rows(status: Status) -> list[int]:
        return [entry.record.row for entry in entries if entry.status == status]

    return FileSummary(
        name=file.name,
        path=str(Path(source).resolve()) if isinstance(source, str | os.PathLike) else None,
        columns=file.columns,
        rows=len(file.records),
        skipped=file.skipped,
        sampled=len(entries),
        counted=len(rows("counted")),
        empty_rows=rows("empty"),
        duplicate_rows=rows("duplicate"),
        overlap_rows=rows("overlap"),
        truncated_rows=[entry.record.row for entry in entries if entry.tokens.truncated],
        one_token_rows=[entry.record.row for entry in entries if entry.tokens.length == 1],
    )


def _row_results(
    cohort: Cohort, entries: list[Entry], scores: Scores, include_text: bool
) -> list[RowResult]:
    found = p_values(scores, scores[np.flatnonzero(cohort.non_members)])
    return [
        RowResult(
            entry.record.row,
            None if entry.status == "empty" else float(found[cohort.index[entry.key]]),
            entry.record.text if include_text else None,
        )
        for entry in entries
    ]
