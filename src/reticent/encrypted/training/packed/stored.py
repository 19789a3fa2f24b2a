"""All the trained vectors in one ciphertext or a few, so that the optimiser runs once.

A folded vector is the same in every row, and repeats along the tokens. Stored, it takes just one
row of one repetition: a cell. The blocks of matrices follow, a ciphertext each.
"""

from collections.abc import Mapping, Sequence
from typing import Generic

import numpy as np

from reticent.encrypted.model.weights import Array
from reticent.encrypted.packing.machine import C
from reticent.encrypted.packing.streams import chunks, horner
from reticent.encrypted.training.graph.nodes import Node
from reticent.encrypted.training.packed.features import Features
from reticent.encrypted.training.packed.jkls import stored_blocks
from reticent.encrypted.training.packed.machine import Pattern


class Store(Generic[C]):
    def __init__(self, features: Features[C], weights: Sequence[Node]) -> None:
        self._features, layout = features, features.layout
        vectors = [w for w in weights if w.detail.base is None]
        self._fold = max(features.fold(w.shape) for w in vectors)
        self._cells = _runs({w: features.size(w.shape) for w in vectors}, 0)
        cells = sum(map(len, self._cells.values()))
        self._copies = min(
            1 << ((cells - 1) // layout.rows).bit_length(), layout.tokens // self._fold
        )
        self._vector_size = -(-cells // (layout.rows * self._copies))
        blocks = {w: w.shape.features // layout.lanes**2 for w in weights if w not in self._cells}
        self._blocks = _runs(blocks, self._vector_size)
        self.size = self._vector_size + sum(blocks.values())  # in ciphertexts

    def slots(self, values: Mapping[Node, Array]) -> list[Array]:
        """The slots of each ciphertext that holds these weights."""
        layout = self._features.layout
        shape = self._vector_size, self._copies, self._fold, layout.rows, layout.lanes
        table = np.zeros(shape)
        for weight, cells in self._cells.items():
            placed = self._features.placed(values[weight], weight.shape)
            for cell, part in zip(cells, placed, strict=True):
                index, row, copy = self._place(cell)
                table[index, copy, :, row] = np.tile(part[:, 0], (self._fold // len(part), 1))
        blocks = (block for w in self._blocks for block in stored_blocks(values[w], layout.lanes))
        return [*table.reshape(len(table), -1), *blocks]

    def unpack(self, weight: Node, stored: Sequence[C], level: int) -> list[C]:
        features, gain = self._features, weight.detail.gain
        machine, layout, results = features.machine, features.layout, []
        if weight in self._blocks:
            moved = (features.masked(stored[index], gain, level) for index in self._blocks[weight])
            return list(map(machine.offset, moved, stored_blocks(weight.detail.base, layout.lanes)))
        for cell in self._cells[weight]:
            index, row, copy = self._place(cell)
            a = features.masked(stored[index], gain * self._mask(row, copy), level)
            a = machine.total(features.rotate(a, row * layout.lanes), layout.rows, -layout.lanes)
            results.append(machine.total(a, self._copies, self._fold * layout.stride))
        return results

    def pack(self, gradients: Mapping[Node, tuple[Sequence[C], float]], level: int) -> list[C]:
        """Each weight's gradient, summed over the rows and times its gain."""
        features = self._features
        machine, layout = features.machine, features.layout
        cells = [(a, gradients[w][1]) for w in self._cells for a in gradients[w][0]]

        def row_of(row: Sequence[tuple[C, float]]) -> C:
            terms = [
                (machine.total(a, layout.rows, layout.lanes), Pattern(gain * self._mask(0, copy)))
                for copy, (a, gain) in enumerate(row)
            ]
            return machine.patterned(terms, layout, level)

        results = [
            machine.rescale(horner(machine, map(row_of, reversed(rows)), -layout.lanes))
            for rows in chunks(chunks(cells, self._copies), layout.rows)
        ]
        size = layout.lanes**2
        return results + [
            machine.total(features.masked(a, gradients[w][1], level), layout.period // size, size)
            for w in self._blocks
            for a in gradients[w][0]
        ]

    def _place(self, cell: int) -> tuple[int, int, int]:
        """Its ciphertext, row and repetition."""
        line, copy = divmod(cell, self._copies)
        return *divmod(line, self._features.layout.rows), copy

    def _mask(self, row: int, copy: int) -> Array:
        copies = np.arange(self._copies).repeat(self._fold if self._copies > 1 else 1)
        return np.outer(copies == copy, np.arange(self._features.layout.rows) == row)[..., None]


def _runs(sizes: Mapping[Node, int], start: int) -> dict[Node, range]:
    ends = (start + np.cumsum(list(sizes.values()), dtype=int)).tolist()
    return {w: range(end - size, end) for (w, size), end in zip(sizes.items(), ends, strict=True)}
