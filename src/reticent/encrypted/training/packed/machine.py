"""What training asks of a machine beyond inference, on ciphertexts and as a dry run.

Every rotation is put together from steps of ±2^j and ±3 × 2^j. So one set of keys serves every
model, batch and length.
"""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from reticent.ckks import (
    Chebyshev,
    Ciphertext,
    Evaluator,
    KeyNeeds,
    Parameters,
    Plaintext,
    bootstrap_keys,
)
from reticent.encrypted.model.weights import Array
from reticent.encrypted.packing.dry import DryRun, Ghost
from reticent.encrypted.packing.layout import Layout
from reticent.encrypted.packing.machine import C, CkksMachine, Machine

KEPT_LIMBS = 4096  # of encoded weights, which every step needs again: 2 GiB at ring 2^16
_RECENT = 96  # and of masks, which one operation needs many times


class Pattern(NamedTuple):
    """Plaintext that broadcasts to (tokens, rows, lanes), then moved on by `shift` slots."""

    values: Array
    shift: int = 0

    def slots(self, layout: Layout) -> Array:
        tokens, rows, _ = self.values.shape
        shape = tokens, layout.rows if tokens > 1 else rows, layout.lanes
        return np.roll(np.broadcast_to(self.values, shape).ravel(), self.shift)


class TrainingMachine(Machine[C], Protocol[C]):
    def patterned(self, terms: Sequence[tuple[C, Pattern]], layout: Layout, level: int) -> C:
        """Σ a pattern, at `level`. It awaits `rescale`."""

    def polynomial(self, a: C, chebyshev: Chebyshev) -> C: ...


@cache
def training_keys(parameters: Parameters) -> KeyNeeds:
    rotations = KeyNeeds.of(parameters, rotations=_key_steps(parameters.slots))
    return bootstrap_keys(parameters) | rotations


class CkksTraining(CkksMachine):
    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__(evaluator)
        self._slots = evaluator.parameters.slots
        self._kept: dict[object, Plaintext] = {}
        self._recent = OrderedDict[object, Plaintext]()
        self._room = KEPT_LIMBS * evaluator.parameters.degree

    def forget(self) -> None:
        """Make room for the weights of other work."""
        self._kept.clear()
        self._room = KEPT_LIMBS * self._evaluator.parameters.degree

    def rotations(self, a: Ciphertext, steps: Sequence[int]) -> list[Ciphertext]:
        return _composed(super().rotations, a, steps, self._slots)

    def total(self, a: Ciphertext, count: int, stride: int) -> Ciphertext:
        """A vector that repeats is still summed as if it filled the ring."""
        summed = super().total(replace(a, slots=self._slots), count, stride)
        return replace(summed, slots=self._slots)

    def patterned(
        self, terms: Sequence[tuple[Ciphertext, Pattern]], layout: Layout, level: int
    ) -> Ciphertext:
        parameters = self._evaluator.parameters
        scale = parameters.scale(level) ** 2
        plain = [(a, self._encoded(p, layout, level, scale / a.scale).poly) for a, p in terms]
        sums = [[(a.parts[part], poly) for a, poly in plain] for part in (0, 1)]
        parts = self._evaluator.ring.sums(parameters.basis(level), sums)
        return terms[0][0].derived(parts, scale, self._slots)

    def polynomial(self, a: Ciphertext, chebyshev: Chebyshev) -> Ciphertext:
        return chebyshev.apply(self._evaluator, a)

    def _encoded(self, pattern: Pattern, layout: Layout, level: int, scale: float) -> Plaintext:
        values = np.ascontiguousarray(pattern.values, np.complex128)
        name = (
            hashlib.sha256(values.data).digest(),
            values.shape,
            pattern.shift,
            layout,
            level,
            scale,
        )
        if plain := self._kept.get(name) or self._recent.get(name):
            return plain
        plain = self._evaluator.encode(pattern.slots(layout), level, scale=scale)
        if plain.poly.limbs.size <= self._room:
            self._room -= plain.poly.limbs.size
            self._kept[name] = plain
        else:
            self._recent[name] = plain
            if len(self._recent) > _RECENT:
                self._recent.popitem(last=False)
        return plain


class DryTraining(DryRun):
    def __init__(self, parameters: Parameters, budget: float = math.inf) -> None:
        super().__init__(parameters, budget)
        self.bootstraps = 0  # of one ciphertext or of a pair

    def rotations(self, a: Ghost, steps: Sequence[int]) -> list[Ghost]:
        return _composed(super().rotations, a, steps, self.parameters.slots)

    def patterned(
        self, terms: Sequence[tuple[Ghost, Pattern]], layout: Layout, level: int
    ) -> Ghost:
        return self.weighted([a for a, _ in terms], np.empty((1, len(terms), 1)), level)[0]

    def polynomial(self, a: Ghost, chebyshev: Chebyshev) -> Ghost:
        middle = a.level - chebyshev.levels // 2
        for _ in range(round(2.5 * len(chebyshev.coefficients) ** 0.5)):
            self.rescale(self.products([(a, a)] * 2, middle))
        return Ghost(self, a.level - chebyshev.levels)

    def refresh(self, pair: Sequence[Ghost], bound: float) -> list[Ghost]:
        self.bootstraps += 1
        return super().refresh(pair, bound)


def _composed(
    rotations: Callable[[C, Sequence[int]], list[C]], a: C, steps: Sequence[int], slots: int
) -> list[C]:
    routes = [_route(step % slots, slots) for step in steps]
    first = [route[0] for route in routes if route]
    moved = dict(zip(first, rotations(a, first), strict=True)) if first else {}
    results = []
    for route in routes:
        results.append(moved[route[0]] if route else a)
        for step in route[1:]:
            (results[-1],) = rotations(results[-1], [step])
    return results


@cache
def _route(step: int, slots: int) -> tuple[int, ...]:
    if not step:
        return ()
    nearest = min(
        _key_steps(slots), key=lambda key: min((step - key) % slots, (key - step) % slots)
    )
    return nearest, *_route((step - nearest) % slots, slots)


def _key_steps(slots: int) -> list[int]:
    steps = {k * 2**j % slots for k in (1, -1, 3, -3) for j in range(slots.bit_length())}
    return sorted(steps - {0})
