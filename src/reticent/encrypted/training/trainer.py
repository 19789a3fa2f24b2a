"""A course on ciphertexts: preparing examples, a step, and a prediction.

A batch is one shard or several, whose gradients are summed. Each method takes and gives flat
lists of ciphertexts, so that any of them can be stored, or be computed by another process.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Generic

from reticent.ckks import BOOTSTRAP_LEVEL, Parameters
from reticent.encrypted.model.weights import Transformer
from reticent.encrypted.packing.execution import WITNESS_LEVEL
from reticent.encrypted.packing.layout import Layout
from reticent.encrypted.packing.machine import C
from reticent.encrypted.packing.streams import summed
from reticent.encrypted.training.course import Course, tally
from reticent.encrypted.training.graph.nodes import Node, Op, ordered
from reticent.encrypted.training.graph.optimiser import factors
from reticent.encrypted.training.packed.frozen import FEED_FORWARD_LEVELS, Frozen
from reticent.encrypted.training.packed.machine import DryTraining, TrainingMachine
from reticent.encrypted.training.packed.operations import Operations
from reticent.encrypted.training.packed.program import Around, Input, Program

FROZEN = "frozen layers"
_GRADIENT_LEVEL = BOOTSTRAP_LEVEL + 1  # the moments take one level, and are then bootstrapped


def shard_layout(course: Course, rows: int, slots: int) -> Layout:
    """With as many lanes as fit, and as divide every width."""
    nodes = ordered(course.network.outputs)
    widths = [
        n.shape.features for n in nodes if n.shape.within == course.model.layers[0].head_width
    ]
    common = math.gcd(*widths)
    lanes = min(common & -common, slots // (course.tokens * rows))
    if any(node.op == Op.MATRIX for node in nodes):  # a block of features must hold whole squares
        lanes = min(lanes, course.tokens * rows)
    return Layout(course.tokens, rows, lanes)


@dataclass(frozen=True)
class Programs:
    """`reuse` is how many steps each shard serves, on average."""

    course: Course
    layout: Layout
    parameters: Parameters
    reuse: float = 1

    def operations(self, machine: TrainingMachine[C]) -> Operations[C]:
        head_width = self.course.model.layers[0].head_width
        return Operations(machine, self.layout, head_width, self.course.network.weights)

    @cached_property
    def step(self) -> Program:
        course = self.course
        reports = [course.loss, *map(tally, course.network.watches)]
        outputs = {course.gradient: _GRADIENT_LEVEL} | dict.fromkeys(reports, WITNESS_LEVEL)
        return self._program(outputs, 1 / self.reuse)

    @cached_property
    def prediction(self) -> Program:
        network = self.course.network
        seen = [watch.node for watch in network.watches]
        return self._program(dict.fromkeys([*seen, *network.outputs], WITNESS_LEVEL), 1)

    @cached_property
    def update(self) -> Program:
        optimiser, top = self.course.optimiser, self.parameters.top_level
        dry = self.operations(DryTraining(self.parameters))
        inputs = {
            optimiser.stored: Input(dry.store.size, top),
            optimiser.moments: Input(2 * dry.store.size, _GRADIENT_LEVEL),
            optimiser.gradient: Input(dry.store.size, _GRADIENT_LEVEL),
        }
        outputs = {optimiser.new_stored: top, optimiser.new_moments: _GRADIENT_LEVEL}
        return Program(dry, inputs, outputs | {tally(optimiser.watch): WITNESS_LEVEL})

    @cached_property
    def constants(self) -> list[Node]:
        """What a prepared shard holds, after a tally for each frozen layer."""
        network = self.course.network
        return self.step.settled_by([network.x, network.mask, *self.course.targets])

    def frozen(self, program: Program, shards: int) -> Frozen | None:
        if not self.course.frozen:
            return None
        level = max(program.level_of(self.course.network.x), BOOTSTRAP_LEVEL)
        model, top = Transformer(self.course.frozen, None), self.parameters.top_level
        return Frozen(model, self.layout, shards, top, level)

    def _program(self, outputs: Mapping[Node, int], often: float) -> Program:
        network, top = self.course.network, self.parameters.top_level
        dry = self.operations(DryTraining(self.parameters))
        level = top - FEED_FORWARD_LEVELS - 1 if self.course.frozen else top
        inputs = {node: Input(1, top, often) for node in (network.mask, *self.course.targets)}
        inputs[network.x] = Input(dry.features.size(network.x.shape), level, often)
        inputs[network.stored] = Input(dry.store.size, top)
        return Program(dry, inputs, outputs)


class Trainer(Generic[C]):
    """An upload is a group of shards, as `upload_slots` gives it."""

    def __init__(
        self, programs: Programs, machine: TrainingMachine[C], around: Around = nullcontext
    ) -> None:
        self._programs, self._machine, self._around = programs, machine, around
        self._course, self.operations = programs.course, programs.operations(machine)

    def start(self, fresh: C) -> list[C]:
        """The state before the first step: weights, then moments. Only `fresh`'s key counts."""
        machine, weights = self._machine, self._course.network.weights
        zero = machine.times(fresh, 0)
        initial = self.operations.store.slots({w: w.detail.initial for w in weights})
        moments = [machine.lower(zero, _GRADIENT_LEVEL)] * 2 * len(initial)
        return [*(machine.offset(zero, slots) for slots in initial), *moments]

    def prepare(self, upload: Iterator[C], shards: int, bound: float) -> Iterator[list[C]]:
        """For each shard, all that no weight will change."""
        program, course = self._programs.step, self._course
        tallies, states = self._below(program, upload, shards, bound, tallied=True)
        for x in states:
            inputs = {node: [next(upload)] for node in (course.network.mask, *course.targets)}
            inputs[course.network.x] = x
            results = program.run(
                self.operations, self._programs.constants, inputs, around=self._around
            )
            yield [*tallies, *_flat(results)]

    def gradient(self, state: Sequence[C], shard: Sequence[C]) -> list[C]:
        """The gradient, then the report: squared errors, and a tally for each range."""
        program, frozen = self._programs.step, len(self._course.frozen)
        rest = iter(shard[frozen:])
        done = {node: list(islice(rest, program.sizes[node])) for node in self._programs.constants}
        inputs = {self._course.network.stored: state[: self.operations.store.size]}
        gradient, loss, *tallies = program.run(
            self.operations, program.outputs, inputs, done, around=self._around
        )
        return [*gradient, *loss, *shard[:frozen], *_flat(tallies)]

    def update(
        self, state: Sequence[C], gradients: Iterable[Sequence[C]], step: int
    ) -> tuple[list[C], list[C]]:
        """The next state, and the step's report with the optimiser's tally at its end."""
        optimiser, program = self._course.optimiser, self._programs.update
        size, sums = self.operations.store.size, self.added(gradients)
        inputs = {
            optimiser.stored: state[:size],
            optimiser.moments: state[size:],
            optimiser.gradient: sums[:size],
        }
        named = factors(self._course.recipe, step)
        stored, moments, watched = program.run(
            self.operations, program.outputs, inputs, None, named, self._around
        )
        return stored + moments, sums[size:] + watched

    def added(self, lists: Iterable[Sequence[C]]) -> list[C]:
        total, *others = lists
        return [summed(self._machine, terms) for terms in zip(total, *others, strict=True)]

    def predict(
        self, stored: Sequence[C], upload: Iterator[C], shards: int, bound: float
    ) -> Iterator[C]:
        """The frozen layers' witnesses, then each shard's witnesses and outputs."""
        program, network, around = self._programs.prediction, self._course.network, self._around
        witnesses, states = self._below(program, upload, shards, bound, tallied=False)
        yield from (witnesses.pop(0) for _ in range(len(witnesses)))
        shared = program.settled_by([network.stored])
        weights = program.run(self.operations, shared, {network.stored: stored}, around=around)
        done = dict(zip(shared, weights, strict=True))
        for x in states:
            inputs = {network.x: x, network.mask: [next(upload)]}
            results = program.run(self.operations, program.outputs, inputs, done, around=around)
            yield from (self._machine.truncate(a, WITNESS_LEVEL) for a in _flat(results))

    def _below(
        self, program: Program, upload: Iterator[C], shards: int, bound: float, *, tallied: bool
    ) -> tuple[list[C], Iterator[list[C]]]:
        if not (frozen := self._programs.frozen(program, shards)):
            return [], iter([list(islice(upload, program.sizes[self._course.network.x]))])

        def watch(_: object, stream: Iterator[C]) -> Iterator[C]:
            for a in stream:
                with self._around(FROZEN):
                    pass
                yield a

        return frozen.run(self.operations.features, upload, bound, tallied, watch)


def _flat(lists: Iterable[Iterable[C]]) -> list[C]:
    return [a for blocks in lists for a in blocks]
