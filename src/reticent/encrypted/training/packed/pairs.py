"""Attention between all tokens, packed tightly enough to be bootstrapped.

At query i, lane d of a head holds the entry for key i + d. Further offsets take further
ciphertexts, and lanes beyond the last offset are idle.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from reticent.encrypted.model.weights import Array
from reticent.encrypted.packing.machine import C
from reticent.encrypted.packing.streams import chunks, horner, shifts
from reticent.encrypted.training.packed.features import Features

_AT_ONCE = 4  # rotations that share a decomposition, and products that share a pass


@dataclass(frozen=True)
class Pairs(Features[C]):
    """Each method starts at `level`."""

    def scores(self, queries: Sequence[C], keys: Sequence[C], level: int, apart: bool) -> list[C]:
        """q·k, or if `apart` |q - k|². Two levels."""
        machine, results = self.machine, []
        for qs, ks in zip(self._heads(queries), self._heads(keys), strict=True):
            sides = [machine.times(q, -1) for q in qs] if apart else qs

            def lanewise(moved: Sequence[C], sides: Sequence[C] = sides) -> C:
                pairs = list(zip(sides, moved, strict=True))
                if apart:
                    pairs = [(gap, gap) for gap in (machine.add(*pair) for pair in pairs)]
                return machine.rescale(machine.products(pairs, level))

            terms = map(lanewise, zip(*map(self._around, ks), strict=True))
            results += [self._collected(part, level - 1) for part in chunks(terms, self._offsets)]
        return results

    def mix(self, weights: Sequence[C], x: Sequence[C], level: int) -> list[C]:
        """Σ_j weights_ij x_j. Two levels."""
        machine, results = self.machine, []
        for spread, blocks in self._spread(weights, x, level):
            streams, totals = [self._around(a) for a in blocks], list[list[C]]([] for _ in blocks)
            for some in chunks(spread, _AT_ONCE):
                for moved, total in zip(streams, totals, strict=True):
                    pairs = list(zip(some, islice(moved, len(some)), strict=True))
                    term = machine.products(pairs, level - 1)
                    total[:] = [machine.add(term, *total) if total else term]
            results += [machine.rescale(total) for (total,) in totals]
        return results

    def mix_back(self, weights: Sequence[C], x: Sequence[C], level: int) -> list[C]:
        """Σ_i weights_ij x_i. Two levels."""
        machine, stride, results = self.machine, self.layout.stride, []
        for spread, blocks in self._spread(weights, x, level):
            held = list(spread) if len(blocks) > 1 else spread
            for a in blocks:
                # Offset d must go back by d, which around the cycle is on by tokens - d.
                terms = (machine.rescale(machine.products([(w, a)], level - 1)) for w in held)
                results.append(self.rotate(horner(machine, terms, stride), stride))
        return results

    def by_key(self, a: C, level: int) -> list[C]:
        """Each key's number, at every query. One level."""
        stride, count = self.layout.stride, self._offsets
        offsets = range(0, count * stride, stride)
        moved = shifts(self.machine, a, count * stride, self.layout.tokens // count)
        return [
            next(self.transform([b], 1, lambda *at: self._lane == at[3] // stride, offsets, level))
            for b in moved
        ]

    def key_sums(self, weights: Sequence[C], level: int) -> list[C]:
        """For each key, its entries in the lanes of their offsets, yet to be summed. One level."""
        stride, count, results = self.layout.stride, self._offsets, []
        offsets = range((1 - count) * stride, 1, stride)
        for parts in chunks(weights, self.layout.tokens // count):
            moved = (
                next(
                    self.transform(
                        [a], 1, lambda *at: self._lane == -at[3] // stride, offsets, level
                    )
                )
                for a in reversed(parts)
            )
            results.append(horner(self.machine, moved, -count * stride))
        return results

    @property
    def _offsets(self) -> int:
        """In one ciphertext."""
        return min(self.span, self.layout.tokens)

    @property
    def _lane(self) -> Array:
        return np.arange(self.layout.lanes) % self.span

    def _heads(self, x: Sequence[C]) -> Iterator[list[C]]:
        return chunks(x, self.head_width // self.span)

    def _around(self, a: C) -> Iterator[C]:
        """Rotated by no token, by one, and so on."""
        yield a
        for done in range(1, self.layout.tokens, _AT_ONCE):
            count = min(_AT_ONCE, self.layout.tokens - done)
            _, *moved = shifts(self.machine, a, self.layout.stride, 1 + count)
            yield from moved
            a = moved[-1]

    def _collected(self, terms: Sequence[C], level: int) -> C:
        """In lane d of each head, the sum over that head's lanes of term d."""
        lane, span = self._lane, self.span

        def diagonal(_: int, d: int, __: int, offset: int) -> Array:
            return (lane == d) & (0 <= d + offset < span)

        return next(self.transform(terms, 1, diagonal, range(-len(terms), span), level))

    def _spread(
        self, weights: Sequence[C], x: Sequence[C], level: int
    ) -> Iterator[tuple[Iterator[C], list[C]]]:
        """For each head: every offset's entry in all its lanes, and its blocks of x."""
        lane, count = self._lane, self._offsets

        def diagonal(d: int, _: int, __: int, offset: int) -> Array:
            return lane + offset == d

        def spread(parts: Sequence[C]) -> Iterator[C]:
            for a in parts:
                yield from self.transform([a], count, diagonal, range(-self.span, count), level)

        by_head = chunks(weights, self.layout.tokens // count)
        for parts, blocks in zip(by_head, self._heads(x), strict=True):
            yield spread(parts), [self.machine.lower(a, level - 1) for a in blocks]
