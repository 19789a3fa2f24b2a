"""The operations. Each one's derivative is made of others, so a backward pass is a graph too.

A value has the axes (rows, tokens, heads, within a head), and broadcasts as in numpy.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from reticent.ckks import Chebyshev
from reticent.encrypted.model.weights import Array

KEYS = 1 << 30  # as `within`: an entry for each key, whatever the number of tokens
_USUAL_BOUND = 8.0  # a bootstrap is still right to 1% at fifty times its bound
_serial = count()


class Shape(NamedTuple):
    tokens: bool  # whether there is a value for each token, or one for the text
    heads: int = 1
    within: int = 1

    @property
    def features(self) -> int:
        return self.heads * self.within


SCALAR = Shape(False)


class Op(StrEnum):
    INPUT = auto()
    SUM = auto()
    SCALE = auto()
    PRODUCTS = auto()
    REDUCE = auto()
    POLYNOMIAL = auto()
    CUSTOM = auto()
    LINEAR = auto()
    EACH_TOKEN = auto()
    OVER_TOKENS = auto()
    ONLY_FIRST = auto()
    SCORES = auto()
    DISTANCES = auto()
    MIX = auto()
    MIX_BACK = auto()
    BY_KEY = auto()
    KEY_SUMS = auto()
    MATRIX = auto()
    MATRIX_BACK = auto()
    OUTER = auto()
    UNPACK = auto()
    PACK = auto()
    STACK = auto()
    HALF = auto()
    TALLY = auto()


@dataclass(eq=False)
class Node:
    op: Op
    inputs: tuple["Node", ...] = field(repr=False)
    shape: Shape
    detail: Any = field(default=None, repr=False)
    bound: float = _USUAL_BOUND  # on its size, should it be bootstrapped
    serial: int = field(default_factory=lambda: next(_serial))

    def bounded(self, bound: float) -> "Node":
        self.bound = bound
        return self

    @cached_property
    def each_token(self) -> "Node":
        if self.shape.tokens:
            return self
        return Node(Op.EACH_TOKEN, (self,), self.shape._replace(tokens=True), bound=self.bound)


Pair = tuple[Node, Node]


def ordered(outputs: Iterable[Node], known: Iterable[Node] = ()) -> list[Node]:
    """What the outputs need, short of the known nodes, in the order in which it was recorded."""
    seen, found, waiting = set(known), [], list(outputs)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            found.append(node)
            waiting += node.inputs
    return sorted(found, key=lambda node: node.serial)


def broadcast(nodes: Iterable[Node]) -> Shape:
    return Shape(*map(max, zip(*(node.shape for node in nodes), strict=True)))


def given(shape: Shape) -> Node:
    return Node(Op.INPUT, (), shape)


def total(*terms: Node | tuple[int, Node], plus: Array = None, shape: Shape | None = None) -> Node:
    """Σ whole × term + plus, at no level. `plus` is a number, or one for each feature."""
    wholes, nodes = zip(*(t if isinstance(t, tuple) else (1, t) for t in terms), strict=True)
    shape = shape or broadcast(nodes)
    if wholes == (1,) and plus is None and nodes[0].shape == shape:
        return nodes[0]
    return Node(Op.SUM, _aligned(nodes, shape), shape, (wholes, plus))


def scale(x: Node, factor: float | str) -> Node:
    """A factor that changes from step to step is named, and given when the graph runs."""
    return Node(Op.SCALE, (x,), x.shape, factor)


def products(*pairs: Pair, shape: Shape | None = None) -> Node:
    """Σ a b, and summed over the features that `shape` lacks."""
    full = broadcast(nodes := [node for pair in pairs for node in pair])
    return Node(Op.PRODUCTS, _aligned(nodes, full), shape or full)


def reduce(x: Node, heads: int = 1) -> Node:
    """The sum within each head, or over all features."""
    return Node(Op.REDUCE, (x,), Shape(x.shape.tokens, heads))


def polynomial(x: Node, chebyshev: Chebyshev) -> Node:
    return Node(Op.POLYNOMIAL, (x,), x.shape, chebyshev)


def custom(x: Node, y: Node, pull: Callable[[Node], Node]) -> Node:
    """y, a function of x alone, with a shallower derivative than that of its steps."""
    return Node(Op.CUSTOM, (y,), y.shape, (x, pull), y.bound)


def linear(weight: Array, x: Node) -> Node:
    """Plaintext weights times encrypted features (PCMM)."""
    return Node(Op.LINEAR, (x,), x.shape._replace(heads=len(weight) // x.shape.within), weight)


def matrix(weight: Node, x: Node) -> Node:
    """Encrypted weights times encrypted features (CCMM). A weight's shape is (outputs, inputs)."""
    return Node(
        Op.MATRIX, (weight, x), x.shape._replace(heads=weight.shape.heads // x.shape.within)
    )


def over_tokens(x: Node) -> Node:
    return Node(Op.OVER_TOKENS, (x,), x.shape._replace(tokens=False))


def only_first(x: Node) -> Node:
    """Zero at every token but the first."""
    return Node(Op.ONLY_FIRST, (x,), x.shape)


def pairwise(op: Op, queries: Node, keys: Node) -> Node:
    """For each head, q_i · k_j (SCORES) or |q_i - k_j|² (DISTANCES)."""
    return Node(op, (queries, keys), keys.shape._replace(within=KEYS))


def mix(op: Op, weights: Node, x: Node) -> Node:
    """For each head, Σ_j weights_ij x_j (MIX) or Σ_i weights_ij x_i (MIX_BACK)."""
    return Node(op, (weights, x), x.shape)


def _aligned(nodes: Sequence[Node], shape: Shape) -> tuple[Node, ...]:
    return tuple(node.each_token if shape.tokens else node for node in nodes)
