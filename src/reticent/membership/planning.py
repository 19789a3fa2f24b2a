"""What an audit will take, worked out before the long part starts."""

import time
from collections.abc import Sequence

import numpy as np
import torch

from reticent.lm.hardware import require_memory
from reticent.lm.scoring import score
from reticent.membership import weights
from reticent.membership.attacks import ATTACKS
from reticent.membership.cohort import Cohort
from reticent.membership.judges import REFERENCE_TEXTS, Scorer
from reticent.membership.models import Models
from reticent.membership.passes import Passes

# In passes over the cohort: for the whole audit, for each part, and for each pair.
COSTS = {"base": 1.0, "distilled": 2.7, "fine-tuned": 3.3, "self-prompted": 4.3}
PART_COSTS = {"gradients": 2.8}
PAIR_COSTS = {
    "neighbours": 4.0,
    "embedding pairs": 2.0,
    "embedding reference pairs": 2.0,
    "semantic pairs": 1.0,
    "semantic reference pairs": 2.0,
}
TIMED_RECORDS = 16
WORKING_BYTES = 2**30  # activations and whitening
TOKEN_BYTES = 300  # the ids, every pass and the calibration


def calibrators(models: Models, *, quick: bool) -> tuple[Scorer, ...]:
    if models.base_key is None:
        return ()
    return ("base",) if quick else ("distilled", "base", "fine-tuned")


def check_memory(models: Models, cohort: Cohort, attacks: Sequence[str]) -> None:
    """A reference is trained while its teacher is loaded; the gradients need one model."""
    checkpoint = models.checkpoint
    require_memory(TOKEN_BYTES * len(cohort.owners), torch.device("cpu"), "Holding the scores")
    if local := checkpoint.base if models.remote else models.local:
        model = local.parameters * models.dtype.itemsize
        teacher = model if local.base else 0
        gradients = weights.working_bytes(local, len(cohort.records)) if "weights" in attacks else 0
        require_memory(model + max(teacher, gradients) + WORKING_BYTES, local.device, "This audit")


def announce(passes: Passes, attacks: Sequence[str]) -> str:
    models, records = passes.references.models, len(passes.cohort.records)
    minutes = estimate_seconds(passes, attacks) / 60 / passes.references.ranks.size
    cost = f"about {max(1, round(minutes))} min"
    if models.remote:
        cost = f"{models.remote.cost(_queries(passes, attacks))} and {cost} here"
    what = f"with {len(attacks)} attacks" if attacks else "for recital"
    return f"Auditing {records:,} records {what}: {cost}, less what is cached."


def _queries(passes: Passes, attacks: Sequence[str]) -> int:
    needs, cohort = _needs(passes, attacks), passes.cohort
    texts = min(
        int(np.clip(cohort.members.sum(), *REFERENCE_TEXTS)),
        len(cohort.held_out(0)) + len(cohort.similar),
    )
    variants = passes.spv.pairs * len(needs & {"neighbours", "semantic pairs"})
    similar = min(texts, len(cohort.similar)) if "distilled" in needs else 0
    written = 2 * (passes.spv.texts or texts) if "self-prompted" in needs else 0
    return len(cohort.records) * (1 + variants) + similar + written


def _needs(passes: Passes, attacks: Sequence[str]) -> set[str]:
    needs = {need for name in attacks for need in ATTACKS[name].needs}
    needs |= {"base"} if passes.references.models.base_key else set()
    return needs | set(passes.calibrators if "queries" in attacks else ())


def estimate_seconds(passes: Passes, attacks: Sequence[str]) -> float:
    """With nothing cached."""
    needs, cohort = _needs(passes, attacks), passes.cohort
    cost = 1.0
    for need in needs:
        cost += COSTS.get(need, 0) + len(cohort.parts) * PART_COSTS.get(need, 0)
        cost += passes.spv.pairs * PAIR_COSTS.get(need, 0)
    return cost * _seconds_a_pass(passes.references.models, cohort)


def _seconds_a_pass(models: Models, cohort: Cohort) -> float:
    by_length = sorted(cohort.sequences, key=len)
    middle = by_length[len(by_length) // 2 :][:TIMED_RECORDS]
    if models.remote and not models.base_key:
        return 0.0
    target = models.base() if models.remote else models.target()
    score(target, middle[:1])  # the first call reads the weights in
    start = time.perf_counter()
    score(target, middle)
    return (time.perf_counter() - start) * sum(map(len, by_length)) / sum(map(len, middle))
