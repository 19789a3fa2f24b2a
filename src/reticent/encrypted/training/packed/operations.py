"""Each operation of a graph, on ciphertexts."""

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar, assert_never

import numpy as np

from reticent.encrypted.packing.layout import Layout
from reticent.encrypted.packing.machine import C
from reticent.encrypted.packing.streams import chunks, summed
from reticent.encrypted.training.graph.nodes import Node, Op, broadcast
from reticent.encrypted.training.packed.jkls import Jkls
from reticent.encrypted.training.packed.machine import Pattern, TrainingMachine
from reticent.encrypted.training.packed.pairs import Pairs
from reticent.encrypted.training.packed.stored import Store

T = TypeVar("T")
# These begin with a product with plaintext, which puts any scale right.
_ANY_SCALE = {Op.SCALE, Op.LINEAR, Op.ONLY_FIRST, Op.UNPACK, Op.PACK, Op.BY_KEY, Op.KEY_SUMS}


class Operations(Generic[C]):
    def __init__(
        self, machine: TrainingMachine[C], layout: Layout, head_width: int, weights: Sequence[Node]
    ) -> None:
        self.machine, self.features = machine, Pairs(machine, layout, head_width)
        self.store, self._jkls = Store(self.features, weights), Jkls(machine, layout)

    def run(
        self,
        node: Node,
        values: Mapping[Node, Sequence[C]],
        level: int,
        factors: Mapping[str, float],
    ) -> list[C]:
        """From its inputs' values, which it takes at `level`."""
        machine, features = self.machine, self.features
        down = machine.truncate if node.op in _ANY_SCALE else machine.lower
        lowered = {x: [down(a, level) for a in values[x]] for x in set(node.inputs)}
        inputs = [lowered[x] for x in node.inputs]
        a, b, source = inputs[0], inputs[-1], node.inputs[0].shape
        match node.op:
            case Op.SUM:
                return self._sum(node, inputs)
            case Op.SCALE:
                return [features.masked(x, factors.get(node.detail, node.detail), level) for x in a]
            case Op.PRODUCTS:
                return self._products(node, inputs, level)
            case Op.REDUCE:
                sums = features.by_head(a, features.size(node.shape))
                return [features.reduce(x, source, node.shape.heads, level) for x in sums]
            case Op.POLYNOMIAL:
                return [machine.polynomial(x, node.detail) for x in a]
            case Op.CUSTOM:
                return a
            case Op.LINEAR:
                return features.linear(node.detail, a, source, node.shape, level)
            case Op.MATRIX:
                return self._jkls.forward(a, b, level)
            case Op.MATRIX_BACK:
                return self._jkls.back(a, b, level)
            case Op.OUTER:
                return self._jkls.outer(a, b, level)
            case Op.EACH_TOKEN:
                return features.unfolded(a, source, level)
            case Op.OVER_TOKENS:
                return features.folded(a, node.shape, level)
            case Op.ONLY_FIRST:
                first = np.arange(features.layout.tokens)[:, None, None] == 0
                return [features.masked(x, first, level) for x in a]
            case Op.SCORES | Op.DISTANCES:
                return features.scores(a, b, level, node.op == Op.DISTANCES)
            case Op.MIX:
                return features.mix(a, b, level)
            case Op.MIX_BACK:
                return features.mix_back(a, b, level)
            case Op.BY_KEY:
                return features.by_key(a[0], level) * features.size(node.shape._replace(within=1))
            case Op.KEY_SUMS:
                sums = features.key_sums(a, level)
                return [features.reduce(x, source, node.shape.heads, level - 1) for x in sums]
            case Op.UNPACK:
                return self.store.unpack(node, a, level)
            case Op.PACK:
                gains = zip(node.detail.items(), inputs, strict=True)
                return self.store.pack({w: (g, gain) for (w, gain), g in gains}, level)
            case Op.STACK:
                return [x for pair in zip(a, b, strict=True) for x in pair]
            case Op.HALF:
                return a[node.detail :: 2]
            case Op.TALLY:
                return [summed(machine, a)]
            case Op.INPUT:
                raise ValueError("An input is not computed.")
            case _:
                assert_never(node.op)

    def _sum(self, node: Node, inputs: list[list[C]]) -> list[C]:
        machine, (wholes, plus) = self.machine, node.detail
        terms = [
            blocks if whole == 1 else [machine.times(a, whole) for a in blocks]
            for whole, blocks in zip(wholes, inputs, strict=True)
        ]
        size = max(self.features.size(node.shape), *map(len, terms))
        results = [summed(machine, column) for column in _columns(terms, size)]
        if plus is None:
            return results
        placed = _stretched(list(self.features.placed(plus, node.shape)), size)
        slots = (Pattern(values).slots(self.features.layout) for values in placed)
        return list(map(machine.offset, results, slots))

    def _products(self, node: Node, inputs: list[list[C]], level: int) -> list[C]:
        """Blocks that are summed anyway share a relinearisation."""
        machine, features, full = self.machine, self.features, broadcast(node.inputs)
        size = max(map(len, inputs))
        count = size if node.shape == full else features.size(node.shape)
        results = []
        for columns in chunks(_columns(inputs, size), size // count):
            pairs = [pair for x in columns for pair in zip(x[::2], x[1::2], strict=True)]
            results.append(machine.rescale(machine.products(pairs, level)))
        if node.shape == full:
            return results
        return [features.reduce(a, full, node.shape.heads, level - 1) for a in results]


def _stretched(blocks: Sequence[T], size: int) -> list[T]:
    """A head's ciphertext, beside each of those of its features or keys."""
    return [blocks[index * len(blocks) // size] for index in range(size)]


def _columns(operands: Sequence[Sequence[T]], size: int) -> list[tuple[T, ...]]:
    return list(zip(*(_stretched(blocks, size) for blocks in operands), strict=True))
