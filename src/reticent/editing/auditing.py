"""A fresh audit of the saved model, and where each forgotten record lies among the non-members."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from reticent.editing.request import Request
from reticent.files.records import RecordFile
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.loading import ModelSource
from reticent.membership.audit import audit
from reticent.membership.cohort import MIN_RECORDS
from reticent.membership.results import OURS, AuditResult
from reticent.membership.running import write_result
from reticent.membership.statistics import LEVEL

SAMPLE = 400  # of the records to keep, and of the non-members


def audit_saved(
    saved: Checkpoint, name: str, request: Request, folder: Path, **options: Any
) -> dict[str, Any]:
    """Write the audit to `folder`, with the model called `name`, and sum it up.

    Its members are the records to keep, and its candidates the forgotten ones; where there are too
    few to keep, the forgotten ones are its members.
    """
    kept = RecordFile(request.keep.name, list(request.keep.records), (), 0)
    apart = len(kept.records) >= MIN_RECORDS
    result = audit(
        saved.weights,
        kept if apart else request.records,
        request.non_members,
        candidates=request.records if apart and request.records.records else None,
        base=_source(saved.base) if saved.base else None,
        tokenizer=saved.tokenizer,
        sample=max(SAMPLE, len(request.records.records)),
        **options,
    )
    folder.mkdir()
    write_result(folder, replace(result, model=name))
    summary = {"finding": result.verdict.finding, "summary": result.verdict.summary}
    attacks = [attack for attack in OURS if attack in result.attacks and request.records.records]
    role = "candidate" if apart else "member"
    return summary | {
        "members": "keep" if apart else "records",
        "forgotten": {attack: _standing(result, attack, role) for attack in attacks},
    }


def _standing(result: AuditResult, attack: str, role: str) -> dict[str, Any]:
    """Scoring too low gives a record away as well, so both tests have two sides."""
    own = {row.row: row.scores[attack] for row in result.scores if row.set == role and row.scores}
    unseen = [r.scores[attack] for r in result.scores if r.set == "non-member" and r.counted]
    shares = stats.percentileofscore(unseen, list(own.values()), kind="mean") / 100
    tails = np.minimum(shares, 1 - shares) < LEVEL
    shifted = stats.mannwhitneyu(list(own.values()), unseen).pvalue
    crowded = stats.binom.sf(tails.sum() - 1, len(own), 2 * max(LEVEL, 1 / (len(unseen) + 1)))
    return {
        "auc": float(shares.mean()),
        "p_value": min(1.0, 2 * float(min(shifted, crowded))),
        "percentiles": dict(zip(own, (100 * shares).round(1).tolist(), strict=True)),
    }


def _source(checkpoint: Checkpoint) -> ModelSource:
    return checkpoint.name if isinstance(checkpoint.weights, Path) else checkpoint.load().network
