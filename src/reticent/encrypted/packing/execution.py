"""Running a tape on a machine.

Each step is a lazy stream of ciphertexts, so a head's queries, keys and kernel, or a block of
neurons, exist only while the next step reads them. Only a result with several readers is held.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Generic, assert_never

import numpy as np

from reticent.encrypted.packing.attention import Attention
from reticent.encrypted.packing.linear import linear
from reticent.encrypted.packing.machine import C, Machine
from reticent.encrypted.packing.schedule import Schedule, readers
from reticent.encrypted.packing.streams import chunks
from reticent.encrypted.packing.tape import Kind, Step, Tape

WITNESS_LEVEL = 1  # it has room for values far out of range
_KERNEL_BOUND = 2.0

Watch = Callable[[Step, Iterator[C]], Iterator[C]]
"""Wraps the stream of each step, to time it or to report progress."""


def witness_sizes(tape: Tape) -> list[int]:
    """The ciphertexts of each witness."""
    return [
        step.size if step.kind == Kind.WITNESS_LARGEST else 1
        for step in tape.steps
        if step.kind in (Kind.WITNESS_LARGEST, Kind.WITNESS_SUM)
    ]


class Execution(Generic[C]):
    def __init__(self, machine: Machine[C], tape: Tape, schedule: Schedule, bound: float) -> None:
        """`bound` is on the features that are bootstrapped."""
        self._machine, self._tape, self._schedule, self._bound = machine, tape, schedule, bound
        self._witnesses: dict[Step, list[C]] = {}

    def run(self, inputs: Iterator[C], watch: Watch[C]) -> list[C]:
        """From the mask and the embeddings, to the witnesses in order and then the outputs."""
        unread = readers(self._tape.steps)
        results: dict[Step, Iterable[C]] = {}

        def read(source: Step) -> Iterator[C]:
            unread[source] -= 1
            return iter(results[source] if unread[source] else results.pop(source))

        for step in self._tape.steps:
            if step.kind == Kind.INPUT:
                results[step] = list(watch(step, islice(inputs, step.size)))
                continue
            results[step] = watch(step, self._refreshed(step, [read(a) for a in step.inputs]))
            if unread[step] != 1:
                results[step] = list(results[step])
        outputs = results.pop(self._tape.steps[-1])
        return [*(a for witness in self._witnesses.values() for a in witness), *outputs]

    def _refreshed(self, step: Step, sources: list[Iterator[C]]) -> Iterator[C]:
        stream = self._stream(step, sources)
        if step not in self._schedule.refreshed:
            return stream
        assert not step.paired, "A refresh keeps only real parts."
        bound = _KERNEL_BOUND if step.pairwise else self._bound
        return (a for pair in chunks(stream, 2) for a in self._machine.refresh(pair, bound))

    def _stream(self, step: Step, sources: list[Iterator[C]]) -> Iterator[C]:
        machine, layout, level = self._machine, self._tape.layout, self._schedule.levels[step]
        attention = Attention(machine, layout, step, level)
        ready = [(machine.lower(a, level + step.depth) for a in source) for source in sources]

        def multiply(a: C, b: C) -> C:
            return machine.rescale(machine.products([(a, b)], level + 1))

        match step.kind:
            case Kind.LINEAR:
                return linear(machine, layout, step, sources, level)
            case Kind.ADD:
                return map(machine.add, *ready)
            case Kind.SQUARE if step.paired:
                # a² + i b² takes one relinearisation.
                terms = ([(a, a), (b, machine.times(b, 0, 1))] for a, b in chunks(ready[0], 2))
                return (machine.rescale(machine.products(pairs, level + 1)) for pairs in terms)
            case Kind.SQUARE:
                return (multiply(a, a) for a in ready[0])
            case Kind.COMPLEMENT:
                return (machine.offset(machine.times(a, -1), np.ones(1)) for a in ready[0])
            case Kind.MASK:
                return (multiply(a, mask) for mask in ready[1] for a in ready[0])
            case Kind.FIRST:
                return attention.in_pairs(attention.first, sources[0])
            case Kind.SKEW:
                return map(attention.skew, *ready)
            case Kind.DISTANCES:
                return attention.distances(*ready)
            case Kind.HEAD_SUM:
                return attention.in_pairs(attention.head_sum, *ready)
            case Kind.ATTEND:
                return attention.attend(*ready)
            case Kind.WITNESS_LARGEST | Kind.WITNESS_SUM:
                return self._witnessed(step, ready[0], self._witnesses.setdefault(step, []))
            case Kind.INPUT:
                raise ValueError("An input is not computed.")
            case _:
                assert_never(step.kind)

    def _witnessed(self, step: Step, stream: Iterator[C], witness: list[C]) -> Iterator[C]:
        machine = self._machine
        for a in stream:
            # Adding makes a copy of the few limbs, which lets the others go.
            terms = [machine.truncate(a, WITNESS_LEVEL)]
            if step.paired:  # (1 - i)(a + i b) has the real part a + b
                terms = [machine.times(terms[0], 1, -1)]
            if step.kind == Kind.WITNESS_SUM and witness:
                terms.append(witness.pop())
            witness.append(machine.add(*terms))
            yield a
