"""The layers below the first adapter, once for each example.

They run on the circuit of inference, for a group of shards at once: with few features in a
ciphertext, a weight matrix needs few rotations or none. The group is then dealt out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Generic

import numpy as np

from reticent.encrypted.model.circuit import through
from reticent.encrypted.model.ranges import KERNEL_REACH
from reticent.encrypted.model.weights import Transformer
from reticent.encrypted.packing.execution import WITNESS_LEVEL, Execution, Watch
from reticent.encrypted.packing.layout import Layout
from reticent.encrypted.packing.machine import C
from reticent.encrypted.packing.schedule import Schedule, schedule
from reticent.encrypted.packing.streams import chunks
from reticent.encrypted.packing.tape import Kind, Step, Tape
from reticent.encrypted.training.course import TALLY_SQUARINGS
from reticent.encrypted.training.packed.diagonals import Slots
from reticent.encrypted.training.packed.machine import Pattern

FEED_FORWARD_LEVELS = 3  # that follow the last bootstrap of the residual stream


def group_layout(shard: Layout, shards: int) -> Layout:
    """Row r of shard s is row r × shards + s."""
    return Layout(shard.tokens, shard.rows * shards, shard.lanes // shards)


class Frozen:
    def __init__(
        self, model: Transformer, shard: Layout, shards: int, top: int, level: int
    ) -> None:
        """Each shard's states come out at `level`."""
        self._shards, self._level = shards, level + (shards > 1)
        for pairs in (True, False):
            layout = replace(group_layout(shard, shards), pairs=pairs)
            self.tape = Tape(model, layout, lambda ops, model, x: through(ops, model.layers, x))
            self._schedule = schedule(self.tape.steps, top, self._level)
            if not any(step.paired for step in self._schedule.refreshed):  # it would lose a half
                break

    def run(
        self, slots: Slots[C], inputs: Iterator[C], bound: float, tallied: bool, watch: Watch[C]
    ) -> tuple[list[C], Iterator[list[C]]]:
        """The witnesses of inference or a tally for each layer, and then each shard's states."""
        if tallied:
            execution: Execution[C] = _Tallying(slots, self.tape, self._schedule, bound)
        else:
            execution = Execution(slots.machine, self.tape, self._schedule, bound)
        witnesses = execution.run(inputs, watch)
        states = [witnesses.pop() for _ in range(self.tape.steps[-1].size)]
        return witnesses, self._dealt(slots, states)

    def _dealt(self, slots: Slots[C], states: list[C]) -> Iterator[list[C]]:
        """Among a row's lanes, shard s gets at place j what ciphertext j has at place s."""
        machine, shards, width = slots.machine, self._shards, self.tape.layout.lanes
        moved = [slots.rotate(states.pop(), -(j % shards) * width) for j in range(len(states))]
        if shards == 1:
            yield moved
            return
        place = np.arange(slots.layout.lanes)[None, None] // width

        def block(shard: int, sources: Sequence[C]) -> C:
            terms = [(a, Pattern(place == (shard + j) % shards)) for j, a in enumerate(sources)]
            gathered = machine.rescale(machine.patterned(terms, slots.layout, self._level))
            return slots.rotate(gathered, shard * width)

        for shard in range(shards):
            yield [block(shard, sources) for sources in chunks(moved, shards)]


class _Tallying(Execution[C], Generic[C]):
    """A state out of range shows in the next layer, so only the kernels are tallied."""

    def __init__(self, slots: Slots[C], tape: Tape, placed: Schedule, bound: float) -> None:
        super().__init__(slots.machine, tape, placed, bound)
        self._slots = slots

    def _witnessed(self, step: Step, stream: Iterator[C], witness: list[C]) -> Iterator[C]:
        machine, start = self._machine, WITNESS_LEVEL + TALLY_SQUARINGS + 1
        for a in stream:
            if step.kind == Kind.WITNESS_LARGEST:
                (z,) = [a] if self._schedule.levels[step] >= start else machine.refresh([a], 1)
                z = self._slots.masked(z, 1 / KERNEL_REACH, start)
                for level in range(start - 1, WITNESS_LEVEL, -1):
                    z = machine.rescale(machine.products([(z, z)], level))
                witness[:] = [machine.add(z, *witness)]
            yield a
