"""Attention by offsets: one ciphertext pairs every query with the key so many tokens on.

An offset is split into a baby step of the keys and values and a giant step of the queries, so
each feature is rotated about 2 √tokens times. Where the layout has replicas, replica r of the
keys and values is first moved on by r tokens, and the offsets go in steps of all the replicas.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Generic

import numpy as np

from reticent.encrypted.packing.layout import Layout
from reticent.encrypted.packing.machine import C, Machine
from reticent.encrypted.packing.streams import accumulate, chunks, horner, shifts, twice_real
from reticent.encrypted.packing.tape import Step

_SHIFTED_AT_ONCE = 48  # ciphertexts


@dataclass(frozen=True)
class Attention(Generic[C]):
    """Each method gives the result of `step` at `level`, from inputs one level above."""

    machine: Machine[C]
    layout: Layout
    step: Step
    level: int

    def in_pairs(self, linear: Callable[[C, float], C], stream: Iterator[C]) -> Iterator[C]:
        """A real linear map that takes a gain, on two ciphertexts at once if the layout allows."""
        machine = self.machine
        for a, *other in chunks(stream, 1 + self.layout.pairs):
            if not other:
                yield linear(a, 1)
                continue
            both = linear(machine.add(a, machine.times(other[0], 0, 1)), 1 / 2)
            mirrored = machine.conjugate(both)
            yield machine.add(both, mirrored)
            yield machine.times(machine.add(mirrored, machine.times(both, -1)), 0, 1)

    def first(self, a: C, gain: float = 1) -> C:
        """The first token, in every token's place."""
        layout, machine = self.layout, self.machine
        chosen = gain * (np.arange(layout.period)[None] < layout.stride)
        return machine.total(self._weighted([a], chosen), layout.tokens, layout.stride)

    def skew(self, a: C) -> C:
        layout = self.layout
        moved = shifts(self.machine, a, layout.stride, layout.replicas)
        return self._weighted(moved, np.eye(layout.replicas).repeat(layout.period, axis=1))

    def distances(self, queries: Iterator[C], keys: Iterator[C]) -> Iterator[C]:
        """|q|² + |k|² - 2 q·k, lane by lane: for each head, giant step and baby step."""
        giants, babies = self._offsets
        features = zip(queries, keys, strict=True)
        for _ in range(self.step.size // (giants * babies)):
            yield from self._head_distances(islice(features, self._per_head))

    def head_sum(self, a: C, gain: float = 1) -> C:
        """In each lane, the sum over its head's lanes."""
        machine, lanes = self.machine, min(self.layout.lanes, self.step.head_width)
        # Only a head's first lane sums that head alone. It is picked out and spread again.
        alone = self._weighted([machine.total(a, lanes, 1)], gain * np.eye(1, lanes))
        return machine.rotations(machine.total(alone, lanes, 1), [1 - lanes])[0]

    def attend(self, weights: Iterator[C], values: Iterator[C]) -> Iterator[C]:
        machine, layout, (giants, babies) = self.machine, self.layout, self._offsets
        for kernel in chunks(weights, giants * babies):
            by_giant = list(chunks(kernel, babies))
            for value in islice(values, self._per_head):
                moved = self._babies(value)
                # Giant step g must go back by g, which around the cycle is on by giants - g.
                pairs = (list(zip(row, moved, strict=True)) for row in by_giant[1:] + by_giant[:1])
                terms = (machine.rescale(machine.products(p, self.level + 1)) for p in pairs)
                total = horner(machine, terms, self._giant_step)
                if self.step.single:
                    yield machine.total(total, layout.tokens, layout.stride)
                else:
                    yield machine.total(total, layout.replicas, layout.period)
            kernel.clear()  # before the next head is computed
            by_giant.clear()

    def _head_distances(self, features: Iterator[tuple[C, C]]) -> Iterator[C]:
        machine, level, (giants, babies) = self.machine, self.level + 1, self._offsets
        offsets, paired = list(product(range(giants), range(babies))), self.step.inputs[1].paired
        crosses: dict[tuple[int, int], C] = {}
        norms: dict[int, C] = {}

        def add_products(chunk: list[tuple[C, C]]) -> None:
            # For a pair of features, q·k is the real part of q conj(k).
            sides = [[(a, machine.conjugate(a) if paired else a) for a in pair] for pair in chunk]
            moved = [(self._giants(q), self._babies(k)) for (q, _), (_, k) in sides]
            for g, b in offsets:
                term = machine.products([(qs[g], ks[b]) for qs, ks in moved], level)
                accumulate(machine, crosses, (g, b), term)
            for side in (0, 1):
                term = machine.products([both[side] for both in sides], level)
                accumulate(machine, norms, side, term)
            chunk.clear()

        for chunk in chunks(features, min(8, max(1, _SHIFTED_AT_ONCE // (giants + babies)))):
            add_products(chunk)
        of_queries = self._giants(machine.rescale(norms.pop(0)))
        of_keys = self._babies(machine.rescale(norms.pop(1)))
        for g, b in offsets:
            cross = machine.rescale(crosses.pop((g, b)))
            cross = (
                machine.times(twice_real(machine, cross), -1)
                if paired
                else machine.times(cross, -2)
            )
            yield machine.add(cross, of_queries[g], of_keys[b])

    @property
    def _per_head(self) -> int:
        """The ciphertexts of a head's keys, or of its values."""
        return self.layout.blocks(self.step.head_width) >> self.step.inputs[1].paired

    @property
    def _offsets(self) -> tuple[int, int]:
        """The numbers of giant and of baby steps."""
        count = 1 if self.step.single else self.layout.tokens // self.layout.replicas
        babies = 1 << count.bit_length() // 2
        return count // babies, babies

    @property
    def _giant_step(self) -> int:
        return self.layout.replicas * self.layout.stride * self._offsets[1]

    def _giants(self, a: C) -> list[C]:
        return shifts(self.machine, a, self._giant_step, self._offsets[0])

    def _babies(self, a: C) -> list[C]:
        return shifts(self.machine, a, self.layout.replicas * self.layout.stride, self._offsets[1])

    def _weighted(self, inputs: list[C], values: np.ndarray) -> C:
        return self.machine.rescale(self.machine.weighted(inputs, values[None], self.level + 1)[0])
