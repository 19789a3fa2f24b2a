"""A graph with its levels and bootstraps placed, ready to run on any machine."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from reticent.encrypted.packing.dry import Ghost
from reticent.encrypted.packing.machine import C
from reticent.encrypted.packing.streams import chunks
from reticent.encrypted.training.graph.nodes import Node, Op, ordered
from reticent.encrypted.training.packed.machine import DryTraining
from reticent.encrypted.training.packed.operations import Operations
from reticent.encrypted.training.packed.placing import Problem, place

BOOTSTRAP = "bootstrap"
Around = Callable[[str], AbstractContextManager[object]]
"""Wraps each operation and each bootstrap, by name: to time it, or to give up."""


class Input(NamedTuple):
    size: int  # ciphertexts
    level: int  # the highest that can be had
    often: float = 1  # the share of the runs in which it is new


class Program:
    """`outputs` says at which level each is wanted."""

    def __init__(
        self, dry: Operations[Ghost], inputs: Mapping[Node, Input], outputs: Mapping[Node, int]
    ) -> None:
        self.outputs, self._nodes = list(outputs), ordered(outputs)
        self.sizes = {node: given.size for node, given in inputs.items()}
        placement = place(self._problem(dry, inputs, outputs))
        self._refreshed, self._levels, self.needed = (
            dict(zip(self._nodes, column.tolist(), strict=True)) for column in placement
        )

    def level_of(self, given: Node) -> int:
        """The lowest at which this input may come."""
        return self._levels[given]

    def settled_by(self, inputs: Collection[Node]) -> list[Node]:
        """What the rest needs of all that follows from these inputs alone."""
        settled = set(inputs)
        for node in self._nodes:
            if node.inputs and settled.issuperset(node.inputs):
                settled.add(node)
        read = {source for node in self._nodes if node not in settled for source in node.inputs}
        return [node for node in self._nodes if node in settled & {*read, *self.outputs}]

    def run(
        self,
        operations: Operations[C],
        wanted: Sequence[Node],
        inputs: Mapping[Node, Sequence[C]],
        done: Mapping[Node, Sequence[C]] | None = None,
        factors: Mapping[str, float] | None = None,
        around: Around = nullcontext,
    ) -> list[list[C]]:
        """`done` holds results of earlier calls."""
        machine, values = operations.machine, dict(done or {})
        nodes = ordered(wanted, values)
        unread = Counter([*wanted, *(source for node in nodes for source in node.inputs)])
        for node in nodes:
            with around(node.op):
                if node.op == Op.INPUT:
                    result = list(inputs[node])
                else:
                    result = operations.run(node, values, self._levels[node], factors or {})
            for source in node.inputs:
                unread[source] -= 1
                if not unread[source]:
                    del values[source]
            if self._refreshed[node]:
                pairs, result = chunks(result, 2), []
                for pair in pairs:
                    with around(BOOTSTRAP):
                        result += machine.refresh(pair, node.bound)
            with around(node.op):
                values[node] = [machine.lower(a, self.needed[node]) for a in result]
        return [list(values[node]) for node in wanted]

    def _problem(
        self, dry: Operations[Ghost], inputs: Mapping[Node, Input], outputs: Mapping[Node, int]
    ) -> Problem:
        """A dry run of each operation at the top level gives its depth, size and time."""
        machine = dry.machine
        assert isinstance(machine, DryTraining)
        top, often, rows = machine.parameters.top_level, dict[Node, float](), []
        for node in self._nodes:
            started, depth = machine.seconds, 0
            if node.inputs:
                ghosts = {x: [Ghost(machine, top)] * self.sizes[x] for x in node.inputs}
                result = dry.run(node, ghosts, top, {})
                self.sizes[node], depth = len(result), top - result[0].level
            often[node] = (
                max(map(often.__getitem__, node.inputs)) if node.inputs else inputs[node].often
            )
            work, started = (machine.seconds - started) / (top + 1), machine.seconds
            for pair in chunks([Ghost(machine, top)] * self.sizes[node], 2):
                machine.refresh(pair, 1)
            given = -1 if node.inputs else inputs[node].level
            costs = often[node] * work, often[node] * (machine.seconds - started)
            rows.append((depth, given, outputs.get(node, 0), *costs))
        places = {node: index for index, node in enumerate(self._nodes)}
        starts = [0, *accumulate(len(node.inputs) for node in self._nodes)]
        sources = [places[source] for node in self._nodes for source in node.inputs]
        depths, levels, wanted, works, refreshes = map(np.array, zip(*rows, strict=True))
        return Problem(
            np.array(starts), np.array(sources), depths, levels, wanted, works, refreshes, top
        )
