"""Forgetting whole records, by taking back the steps that training made for them.

Two things give a record away: its lift in likelihood, and its exposure in the weights. So there
are two steps, whose lengths bring both to those of unseen records. Plain ascent on the loss has no
such place to stop, and a record that has become too unlikely is as easy to spot as before.

The early step follows the records' gradient halfway between base and model, in LoRA's B or in a
full model's blocks. The late one follows their gradient at the model, in LoRA's A or in the output
layer. A full model whose output layer was not trained has only the early step: there, any change
of that layer would spell out the records' tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from reticent.editing.editable import Editable
from reticent.editing.forgetting.directions import (
    Matrices,
    Preconditioner,
    gradient,
    product,
    scaled,
    subtract,
    without,
)
from reticent.editing.forgetting.exposure import Attack, Exposure
from reticent.editing.forgetting.lift import Lift
from reticent.editing.forgetting.output_layer import OUTPUT, output_step
from reticent.editing.forgetting.sample import Sample
from reticent.editing.job import WeightEdit
from reticent.editing.sites import projections
from reticent.lm.hooks import matrix
from reticent.lm.passages import Passage
from reticent.progress import SILENT, Progress

EARLY_RANGE = (-0.15, 1.0)
ALONE = 2.5  # the lift needs so many times the early step that the exposure does
FIRST_TRY = 0.3  # nats a token
DOUBT = 0.35  # the share by which the exposure may misjudge the lift
TRIES, CLOSE = 5, 0.3


class Mix(NamedTuple):
    usual: float  # the early step's share of the fall in likelihood
    late_effect: float  # on the exposure, for the same fall, as a share of the early step's


LORA, FULL = Mix(0.15, 1 / 3), Mix(0.3, 0)  # the attack doesn't read the output layer


@dataclass(frozen=True)
class Steps:
    """To first order, a unit of either lowers the likelihood by a nat a token."""

    early: Matrices
    late: Matrices

    def of(self, length: float, early: float) -> tuple[Matrices, ...]:
        if not self.late:
            return (scaled(self.early, length),)
        return scaled(self.early, length * early), scaled(self.late, length * (1 - early))


def take_back(
    editable: Editable,
    samples: Sequence[Sample],
    typical: Sequence[Passage],
    progress: Progress = SILENT,
) -> WeightEdit:
    """`typical` are some of the training records."""
    model, changes = editable.model, _changes(editable)
    early_sites, late_sites = [s for s in changes if s != OUTPUT], projections(model, "lora_A")
    if not early_sites:
        return WeightEdit(model)
    sites, halfway = [*early_sites, *late_sites], scaled(changes, 0.5)
    with without(model, halfway):
        precondition = Preconditioner.fit(model, sites, typical, progress)

    def directions(passages: Sequence[Passage], shares: Tensor) -> Steps:
        with without(model, halfway):
            early = gradient(model, early_sites, passages, shares, progress)
        now = gradient(model, sites, passages, shares, progress)
        both = precondition(early, early_sites), precondition(now, late_sites)
        if OUTPUT in changes:
            both[1][OUTPUT], now[OUTPUT] = output_step(model, passages, shares, typical)
        tokens = sum(float(s) * len(p.answer) for s, p in zip(shares, passages, strict=True))
        return Steps(*(scaled(step, tokens / max(product(step, now), 1e-30)) for step in both))

    found: list[Matrices] = []
    for sample in samples:
        attack = Attack(editable, sample, progress)
        if (exposure := attack.exposure()).shows():
            steps = directions(sample.passages(sample.groups.forgotten), exposure.shares())
            lift = Lift(model, changes, sample) if sample.groups.unseen else None
            found += steps.of(*_lengths(steps, attack, exposure, lift))
    return subtract(model, *found)


def _lengths(
    steps: Steps, attack: Attack, exposure: Exposure, lift: Lift | None
) -> tuple[float, float]:
    """The length of both steps together, and the early one's share."""
    own = float(exposure.forgotten.mean())
    usual, late = LORA if attack.editable.adapted else FULL

    def covered(length: float) -> float:
        return 1 - float(attack.exposure(*steps.of(length, usual)).forgotten.mean()) / own

    if not lift or lift.members <= lift.error:
        return _solve(covered, FIRST_TRY) * (1 if steps.late else ALONE), usual
    # A few records' own lift is too noisy to go by. That of all members is passed on to them, in
    # proportion to their exposure.
    wanted = lift.members * own / max(exposure.members, own / 10)
    lowering = _solve(lambda length: lift.fall(*steps.of(length, usual)) / wanted, FIRST_TRY)
    if not steps.late:  # one length can't meet both, and queries are the commoner threat
        return lowering, 1
    covering = lowering / max(covered(lowering), 0.25)
    trust = DOUBT**2 / (DOUBT**2 + (lift.error / lift.members) ** 2)
    length = lowering**trust * covering ** (1 - trust)
    early = ((late + (1 - late) * usual) * covering / length - late) / (1 - late)
    return length, float(np.clip(early, *EARLY_RANGE))


def _solve(share: Callable[[float], float], length: float) -> float:
    """Where `share` is 1. It starts at 0, and grows about in proportion to the length."""
    for _ in range(TRIES):
        reached = share(length)
        length /= float(np.clip(reached, 0.25, 10))
        if abs(reached - 1) < CLOSE:
            break
    return length


def _changes(editable: Editable) -> Matrices:
    """What training added to each matrix. LoRA's B started at zero, and its A at random."""
    model = editable.model
    if editable.adapted:
        return {s: matrix(s.module(model)).clone() for s in projections(model, "lora_B")}
    assert editable.checkpoint.base
    base = editable.checkpoint.base.load()
    pairs = {
        s: (matrix(s.module(model)), matrix(s.module(base))) for s in [*projections(model), OUTPUT]
    }
    changes = {site: now - then for site, (now, then) in pairs.items() if now.shape == then.shape}
    return {site: change for site, change in changes.items() if change.any()}
