"""Encrypted matrices times encrypted features (Jiang, Kim, Lauter and Song).

With n lanes, n consecutive tokens and rows of a block of features are an n × n matrix X, and

    X Wᵀ = Σ_k φᵏ(σ X) ⊙ ψᵏ(τ Wᵀ).

σ rotates line m of X by m, φ rotates every line by one, and ψ moves the lines up by one. Weights
are stored with τ applied, in blocks by output and then input. Each product takes three levels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from reticent.encrypted.model.weights import Array
from reticent.encrypted.packing.machine import C
from reticent.encrypted.packing.streams import accumulate, chunks
from reticent.encrypted.training.packed.diagonals import Slots
from reticent.encrypted.training.packed.machine import Pattern


def stored_blocks(weight: Array, lanes: int) -> Array:
    """(blocks, lanes²): entry (m, b) of a block is its weight from input m + b to output b."""
    blocks = weight.reshape(-1, lanes, weight.shape[1] // lanes, lanes).transpose(0, 2, 1, 3)
    m, b = np.indices((lanes, lanes))
    return blocks[:, :, b, (m + b) % lanes].reshape(-1, lanes**2)


@dataclass(frozen=True)
class Jkls(Slots[C]):
    """Each method starts at `level`."""

    def forward(self, weights: Sequence[C], x: Sequence[C], level: int) -> list[C]:
        machine, totals = self.machine, dict[int, C]()
        for lines, moved in zip(
            self._lines(x, level), self._raised(weights, level - 2), strict=True
        ):
            for o, row in enumerate(chunks(moved, len(x))):
                pairs = list(zip(lines, row, strict=True))
                accumulate(machine, totals, o, machine.products(pairs, level - 2))
        return [machine.rescale(total) for total in totals.values()]

    def back(self, weights: Sequence[C], g: Sequence[C], level: int) -> list[C]:
        """G W: the adjoint of each step of `forward`, in reverse."""
        machine, lanes, inputs = self.machine, self.layout.lanes, len(weights) // len(g)
        totals: dict[tuple[int, int], C] = {}
        for k, moved in enumerate(self._raised(weights, level)):
            wraps = np.arange(lanes)[None, None] + k >= lanes
            for i in range(inputs):
                term = machine.rescale(
                    machine.products(list(zip(g, moved[i::inputs], strict=True)), level)
                )
                for side in (False, True):
                    part = machine.patterned(
                        [(term, Pattern(wraps == side))], self.layout, level - 1
                    )
                    self._horner(totals, (i, side), part, 1)
        # Term k has gone on by lanes - 1 - k. It must go back by k, or if it wraps on by lanes - k.
        joined = (
            machine.add(self.rotate(totals[i, False], 1 - lanes), self.rotate(totals[i, True], 1))
            for i in range(inputs)
        )
        return [self._skewed(machine.rescale(a), -1, level - 2) for a in joined]

    def outer(self, g: Sequence[C], x: Sequence[C], level: int) -> list[C]:
        """Gᵀ X as stored blocks, each yet to be summed over the matrices in its ciphertext."""
        machine, lanes, totals = self.machine, self.layout.lanes, dict[tuple[int, int], C]()
        g = [machine.lower(a, level - 2) for a in g]
        for lines in self._lines(x, level):
            for o, i in product(range(len(g)), range(len(x))):
                term = machine.rescale(machine.products([(g[o], lines[i])], level - 2))
                self._horner(totals, (o, i), term, lanes)
        return [self.rotate(total, lanes) for total in totals.values()]

    def _horner(
        self, totals: dict[tuple[int, int], C], key: tuple[int, int], a: C, step: int
    ) -> None:
        totals[key] = self.machine.add(self.rotate(totals[key], step), a) if key in totals else a

    def _skewed(self, a: C, sign: int, level: int) -> C:
        """σ, or its inverse."""
        lanes, rows = self.layout.lanes, self.layout.rows
        line, lane = np.arange(max(lanes, rows)).reshape(-1, rows, 1), np.arange(lanes)
        source = (lane + sign * line) % lanes - lane
        offsets = range(-lanes, lanes)
        return next(self.transform([a], 1, lambda *at: source == at[3], offsets, level))

    def _lines(self, x: Sequence[C], level: int) -> Iterator[list[C]]:
        """φᵏ σ X for each k, two levels down."""
        machine, lanes = self.machine, self.layout.lanes
        skewed = [self._skewed(a, 1, level) for a in x]
        sides = [[a, self.rotate(a, -lanes)] for a in skewed]
        for k in range(lanes):
            sides = [[self.rotate(a, min(k, 1)) for a in both] for both in sides]
            wraps = np.arange(lanes)[None, None] + k >= lanes
            terms = ([(a, Pattern(~wraps)), (b, Pattern(wraps))] for a, b in sides)
            yield [machine.rescale(machine.patterned(t, self.layout, level - 1)) for t in terms]

    def _raised(self, weights: Sequence[C], level: int) -> Iterator[list[C]]:
        """ψᵏ of every block for each k."""
        yield (moved := [self.machine.lower(a, level) for a in weights])
        for _ in range(self.layout.lanes - 1):
            yield (moved := [self.rotate(a, self.layout.lanes) for a in moved])
