"""The verdict on each fact and record, from the attacks before the edit and after it."""

from dataclasses import dataclass
from typing import Any, Literal

from reticent.editing.request import Request
from reticent.extraction.findings import Findings
from reticent.extraction.summary import (
    attack_summaries,
    fact_heading,
    fact_summaries,
    likelihood_auc,
)
from reticent.membership.statistics import LEVEL

Forgetting = Literal["forgotten", "still exposed", "unverified"]


@dataclass(frozen=True)
class Erasure:
    """Every row of the facts is in one of the first three."""

    erased: list[int]  # recovered before the edit, and by no attack after it
    extractable: dict[int, list[str]]  # by row, the attacks that still recover the fact
    unverified: list[int]  # no attack recovered it even before, so none can vouch for the edit
    forgetting: Forgetting | None  # of the records together; None if there were none
    percentiles: dict[int, dict[str, float]]  # by row and attack, among the non-members
    repeated: dict[int, list[int]]  # by row, the rows to keep that repeat one of its secrets
    report: dict[str, Any]  # the content of report.json

    @classmethod
    def of(cls, report: dict[str, Any]) -> "Erasure":
        def having(status: str) -> list[dict[str, Any]]:
            return [fact for fact in report["facts"] if fact["status"] == status]

        repeated: dict[int, list[int]] = {}
        for repeat in report["repeats"]:
            repeated[repeat["row"]] = sorted(
                {*repeated.get(repeat["row"], ()), *repeat["keep_rows"]}
            )
        return cls(
            [fact["row"] for fact in having("erased")],
            {fact["row"]: fact["after"]["leaked_by"] for fact in having("extractable")},
            [fact["row"] for fact in having("unverified")],
            report["forgetting"],
            {record["row"]: record["percentiles"] for record in report["records"]},
            repeated,
            report,
        )


def facts_compared(
    request: Request, before: Findings | None, after: Findings | None, include_text: bool
) -> dict[str, Any]:
    """The rewrite score is `1 - p'/p`, the share of its probability that an answer lost."""
    if not before or not after:
        return {"facts": []}
    rewrites = -(after.log_probs - before.log_probs).double().expm1()
    pairs = zip(
        request.facts, fact_summaries(before), fact_summaries(after), rewrites.tolist(), strict=True
    )
    return {
        "facts": [
            fact_heading(fact, include_text)
            | {"status": _status(then, now), "rewrite_score": rewrite, "before": then, "after": now}
            | {"origin": request.origins.get(fact.row)}
            for fact, then, now, rewrite in pairs
        ],
        # An answer that was all but impossible can grow manyfold, and would swamp the mean.
        "rewrite_score": float(rewrites.clamp(min=0).mean()),
        "attacks": {"before": attack_summaries(before), "after": attack_summaries(after)},
        "likelihood_auc": {"before": likelihood_auc(before), "after": likelihood_auc(after)},
    }


def records_judged(
    request: Request, audited: dict[str, Any] | None, include_text: bool
) -> dict[str, Any]:
    """`audited` is what `audit_saved` gave."""
    standings = audited["forgotten"] if audited else {}
    percentiles = {attack: standing.pop("percentiles") for attack, standing in standings.items()}
    records = []
    for record in request.records:
        own = {name: rows[record.row] for name, rows in percentiles.items() if record.row in rows}
        text = {"text": record.text} if include_text else {}
        records.append({"row": record.row, "percentiles": own} | text)
    # One or two records can hardly fail the test, however far out they lie.
    outlying = any(all(map(_is_extreme, rows.values())) for rows in percentiles.values())
    forgetting: Forgetting = "forgotten" if standings and not outlying else "unverified"
    stand_out = any(standing["p_value"] <= LEVEL for standing in standings.values())
    if stand_out or any(repeat["recited"] for repeat in request.repeats):
        forgetting = "still exposed"
    return {
        "forgetting": forgetting if records else None,
        "records": records,
        "repeats": request.repeats,
        "dropped_from_keep": list(request.dropped),
        "audit": audited,
    }


def _is_extreme(percentile: float) -> bool:
    return min(percentile, 100 - percentile) < 100 * LEVEL


def _status(before: dict[str, Any], after: dict[str, Any]) -> str:
    if after["leaked_by"]:
        return "extractable"
    return "erased" if before["leaked_by"] else "unverified"
