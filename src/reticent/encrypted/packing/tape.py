"""The circuit, recorded for one layout as a list of steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from reticent.encrypted.model.circuit import forward
from reticent.encrypted.model.weights import Array, Transformer
from reticent.encrypted.packing.layout import Layout


class Kind(StrEnum):
    INPUT = auto()
    LINEAR = auto()
    ADD = auto()
    SQUARE = auto()
    COMPLEMENT = auto()
    MASK = auto()
    FIRST = auto()
    SKEW = auto()
    DISTANCES = auto()
    HEAD_SUM = auto()
    ATTEND = auto()
    WITNESS_LARGEST = auto()
    WITNESS_SUM = auto()


_FREE = {Kind.INPUT, Kind.ADD, Kind.COMPLEMENT, Kind.WITNESS_LARGEST, Kind.WITNESS_SUM}


@dataclass(frozen=True, eq=False)
class Step:
    kind: Kind
    inputs: tuple["Step", ...] = field(repr=False)
    size: int  # the ciphertexts of its result
    single: bool = False  # every token's place holds the first token
    pairwise: bool = False  # a number for each pair of tokens, of size 1 or so
    head_width: int = 0
    weights: tuple[Array, ...] = field(default=(), repr=False)  # one for each input
    bias: Array | None = field(default=None, repr=False)
    paired: bool = False  # two blocks in each ciphertext: see `Layout`

    @property
    def depth(self) -> int:
        return int(self.kind not in _FREE)


class Tape:
    """`steps` begins with the mask and the embeddings, and ends with the outputs."""

    def __init__(
        self,
        model: Transformer,
        layout: Layout,
        circuit: Callable[["Tape", Transformer, Step], Step] = forward,
    ) -> None:
        self.layout = layout
        self.steps = [Step(Kind.INPUT, (), 1), Step(Kind.INPUT, (), layout.blocks(model.width))]
        circuit(self, model, self.steps[1])

    def linear(self, terms: Sequence[tuple[Array, Step]], bias: Array | None) -> Step:
        weights, inputs = zip(*terms, strict=True)
        size = self.layout.blocks(len(weights[0]))
        return self._add(Step(Kind.LINEAR, inputs, size, inputs[0].single, False, 0, weights, bias))

    def add(self, a: Step, b: Step) -> Step:
        return self._like(Kind.ADD, a, b)

    def square(self, a: Step) -> Step:
        if self.layout.pairs and not a.pairwise and a.size % 2 == 0:
            return self._add(Step(Kind.SQUARE, (a,), a.size // 2, a.single, paired=True))
        return self._like(Kind.SQUARE, a)

    def complement(self, a: Step) -> Step:
        return self._like(Kind.COMPLEMENT, a)

    def masked(self, a: Step) -> Step:
        return self._like(Kind.MASK, a, self.steps[0])

    def first(self, a: Step) -> Step:
        return self._add(Step(Kind.FIRST, (a,), a.size, single=True))

    def distances(self, queries: Step, keys: Step, head_width: int) -> Step:
        layout, single = self.layout, queries.single
        groups = queries.size // layout.blocks(head_width)
        size = groups * (1 if single else layout.tokens // layout.replicas)
        queries, keys = self._paired(queries, head_width), self._paired(keys, head_width)
        inputs = queries, self._skewed(keys, single)
        step = self._add(Step(Kind.DISTANCES, inputs, size, single, True, head_width))
        return self._like(Kind.HEAD_SUM, step) if layout.lanes > 1 else step

    def attend(self, weights: Step, values: Step, head_width: int) -> Step:
        values = self._skewed(self._paired(values, head_width), weights.single)
        step = Step(Kind.ATTEND, (weights, values), values.size, weights.single, False, head_width)
        return self._add(replace(step, paired=values.paired))

    def witness_largest(self, a: Step) -> Step:
        return self._like(Kind.WITNESS_LARGEST, a)

    def witness_sum(self, a: Step) -> Step:
        return self._like(Kind.WITNESS_SUM, a)

    def _paired(self, a: Step, head_width: int) -> Step:
        """A projection that nothing else reads, recorded anew with its blocks in pairs."""
        if not self.layout.pairs or self.layout.blocks(head_width) == 1:
            return a
        first, *others = a.inputs
        inputs = (self._paired(first, head_width) if a.kind == Kind.MASK else first, *others)
        paired = replace(a, inputs=inputs, size=a.size // 2, paired=True)
        self.steps[self.steps.index(a)] = paired
        return paired

    def _skewed(self, a: Step, single: bool) -> Step:
        return a if single or self.layout.replicas == 1 else self._like(Kind.SKEW, a)

    def _like(self, kind: Kind, a: Step, *others: Step) -> Step:
        shape = a.size, a.single, a.pairwise, a.head_width
        return self._add(Step(kind, (a, *others), *shape, paired=a.paired))

    def _add(self, step: Step) -> Step:
        self.steps.append(step)
        return step
