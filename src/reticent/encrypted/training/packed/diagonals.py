"""Any sparse linear map between ciphertexts, by its diagonals, in one level."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np

from reticent.encrypted.model.weights import Array
from reticent.encrypted.packing.layout import Layout
from reticent.encrypted.packing.machine import C
from reticent.encrypted.packing.streams import chunks, horner, shifts, twice_real
from reticent.encrypted.training.packed.machine import Pattern, TrainingMachine

Diagonal = Callable[[int, int, int, int], Array]
"""For (output, input, turn, offset): what multiplies the input, rotated by `turn` tokens and
`offset` slots. It is real, and broadcasts to the output's (tokens, rows, lanes)."""

_MOST_SHIFTED = 64  # ciphertexts
_BABY_COST = 0.7  # of a whole rotation


@dataclass(frozen=True)
class Slots(Generic[C]):
    machine: TrainingMachine[C]
    layout: Layout

    def rotate(self, a: C, steps: int) -> C:
        return self.machine.rotations(a, [steps])[0]

    def masked(self, a: C, values: Array, level: int) -> C:
        """a times a number, or values that broadcast to (tokens, rows, lanes), from `level`."""
        pattern = Pattern(np.array(values, ndmin=3))
        return self.machine.rescale(self.machine.patterned([(a, pattern)], self.layout, level))

    def transform(
        self,
        inputs: Sequence[C],
        outputs: int,
        diagonal: Diagonal,
        offsets: range,
        level: int,
        turns: int = 1,
    ) -> Iterator[C]:
        """From `level`. Two inputs, or else two outputs, share a ciphertext as x + i y."""
        machine = self.machine
        inputs = [machine.truncate(a, level) for a in inputs]
        if len(inputs) % 2 == 0 and (len(inputs) >= outputs or outputs % 2):

            def of_pair(o: int, i: int, *at: int) -> Array:
                return (diagonal(o, 2 * i, *at) - 1j * diagonal(o, 2 * i + 1, *at)) / 2

            inputs = [machine.add(x, machine.times(y, 0, 1)) for x, y in chunks(inputs, 2)]
            for a in self._apply(inputs, outputs, of_pair, offsets, level, turns):
                yield twice_real(machine, a)
        elif outputs % 2 == 0:

            def to_pair(o: int, *at: int) -> Array:
                return (diagonal(2 * o, *at) + 1j * diagonal(2 * o + 1, *at)) / 2

            for a in self._apply(inputs, outputs // 2, to_pair, offsets, level, turns):
                mirrored = machine.conjugate(a)
                yield machine.add(a, mirrored)
                yield machine.times(machine.add(mirrored, machine.times(a, -1)), 0, 1)
        else:
            yield from self._apply(inputs, outputs, diagonal, offsets, level, turns)

    def _apply(
        self,
        inputs: Sequence[C],
        outputs: int,
        diagonal: Diagonal,
        offsets: range,
        level: int,
        turns: int,
    ) -> Iterator[C]:
        """An offset is the first, plus a giant step of the sums and a baby step of the inputs."""
        machine, layout, count = self.machine, self.layout, len(inputs) * turns
        options = [1 << bits for bits in range((len(offsets) - 1).bit_length() + 1)]
        babies = min(
            (n for n in options if n == 1 or n * count <= _MOST_SHIFTED),
            key=lambda n: _BABY_COST * count * n + outputs * len(offsets) / n,
        )
        before = offsets.start if len(inputs) <= outputs else 0
        shifted = {
            (index, turn): shifts(machine, turned, offsets.step, min(babies, len(offsets)))
            for index, a in enumerate(inputs)
            for turn, turned in enumerate(
                shifts(machine, self.rotate(a, before), layout.stride, turns)
            )
        }

        def giant_steps(output: int) -> Iterator[C]:
            for first in reversed(range(0, len(offsets), babies)):
                later = offsets[first] - before
                terms = [
                    (a, self._moved(diagonal(output, *place, offset), later))
                    for place, moved in shifted.items()
                    for a, offset in zip(moved, offsets[first:], strict=False)
                ]
                needed = [term for term in terms if term[1].values.any()]
                yield machine.patterned(needed or terms[:1], layout, level)

        for output in range(outputs):
            summed = horner(machine, giant_steps(output), babies * offsets.step)
            yield self.rotate(machine.rescale(summed), offsets.start - before)

    def _moved(self, values: Array, shift: int) -> Pattern:
        """Where it can, it moves the values themselves, so that equal masks are encoded once."""
        values = np.array(values, ndmin=3, copy=None)
        if values.shape[:2] == (1, 1):
            return Pattern(np.roll(values, shift, 2))
        tokens, rest = divmod(shift, self.layout.stride)
        return Pattern(values, shift) if rest else Pattern(np.roll(values, tokens, 0))
