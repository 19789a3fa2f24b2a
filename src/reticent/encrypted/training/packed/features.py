"""Features in slots: sums over them, plaintext matrices, and moves along the tokens.

A value for each token takes a ciphertext for each block of `lanes` features. A value for each
text is folded: it has no use for the tokens' places, so place t holds block t mod fold. A value
for each head fills that head's lanes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reticent.encrypted.model.weights import Array
from reticent.encrypted.packing.machine import C
from reticent.encrypted.packing.streams import chunks, summed
from reticent.encrypted.training.graph.nodes import KEYS, Shape
from reticent.encrypted.training.packed.diagonals import Slots


@dataclass(frozen=True)
class Features(Slots[C]):
    head_width: int

    @property
    def span(self) -> int:
        """A head's lanes in one ciphertext."""
        return min(self.layout.lanes, self.head_width)

    def fold(self, shape: Shape) -> int:
        if shape.tokens or shape.within == 1:
            return 1
        blocks = shape.features // self.layout.lanes
        return min(blocks & -blocks, self.layout.tokens)

    def size(self, shape: Shape) -> int:
        """In ciphertexts."""
        by_head = max(1, shape.heads * self.span // self.layout.lanes)
        if shape.within == KEYS:
            return by_head * max(1, self.layout.tokens // self.span)
        if shape.within == 1:
            return by_head
        return shape.features // self.layout.lanes // self.fold(shape)

    def placed(self, values: Array, shape: Shape) -> Array:
        """One number for each feature, as (ciphertexts, fold, 1, lanes)."""
        if np.ndim(values) == 0:
            return np.full((1, 1, 1, 1), values)
        return np.reshape(values, (-1, self.fold(shape), 1, self.layout.lanes))

    def reduce(self, a: C, source: Shape, heads: int, level: int) -> C:
        """The sum over a head's lanes, or over all, in each of them."""
        machine, layout = self.machine, self.layout
        span = self.span if heads > 1 else layout.lanes
        a = machine.total(a, min(span, layout.tokens) if source.within == KEYS else span, 1)
        # Lanes don't wrap around, so only the first has the right sum. It is spread again.
        a = machine.total(self.masked(a, np.arange(layout.lanes) % span == 0, level), span, -1)
        return machine.total(a, self.fold(source), layout.stride)

    def linear(
        self, weight: Array, x: Sequence[C], source: Shape, target: Shape, level: int
    ) -> list[C]:
        lanes, folds = self.layout.lanes, (self.fold(target), self.fold(source))
        blocks = weight.reshape(-1, folds[0], lanes, len(x), folds[1], lanes)
        places, lane = np.arange(max(folds))[:, None, None], np.arange(lanes)

        def diagonal(o: int, i: int, turn: int, offset: int) -> Array:
            column = lane + offset
            entries = blocks[
                o, places % folds[0], lane, i, (places + turn) % folds[1], column % lanes
            ]
            return entries * ((column >= 0) & (column < lanes))

        offsets = range(-lanes, lanes) if lanes > 1 else range(1)
        results = self.transform(x, len(blocks), diagonal, offsets, level, min(folds))
        rest, step = max(folds) // folds[0], folds[0] * self.layout.stride
        return [self.machine.total(a, rest, step) for a in results]

    def unfolded(self, x: Sequence[C], shape: Shape, level: int) -> list[C]:
        """At every token."""
        if (fold := self.fold(shape)) == 1:
            return list(x)
        places = np.arange(fold)[:, None, None]

        def diagonal(block: int, _: int, turn: int, __: int) -> Array:
            return (places + turn) % fold == block

        return [b for a in x for b in self.transform([a], fold, diagonal, range(1), level, fold)]

    def folded(self, x: Sequence[C], shape: Shape, level: int) -> list[C]:
        """The sum over the tokens, as a value of this shape."""
        fold, tokens, stride = self.fold(shape), self.layout.tokens, self.layout.stride
        if fold > 1:
            places, offsets = np.arange(fold)[:, None, None], range(0, fold * stride, stride)
            x = [
                next(self.transform(blocks, 1, lambda _, i, *__: places == i, offsets, level))
                for blocks in chunks(x, fold)
            ]
        return [self.machine.total(a, tokens // fold, fold * stride) for a in x]

    def by_head(self, x: Sequence[C], count: int) -> list[C]:
        """Adds up the ciphertexts that belong to each of `count`."""
        return [summed(self.machine, blocks) for blocks in chunks(x, len(x) // count)]
