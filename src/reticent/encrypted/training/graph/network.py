"""The transformer with encrypted weights in it, and the options of the paper's comparisons."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reticent.ckks import Chebyshev
from reticent.encrypted.model.ranges import KERNEL_REACH
from reticent.encrypted.model.weights import Affine, Array, Layer, Transformer
from reticent.encrypted.training.graph import functions
from reticent.encrypted.training.graph.nodes import (
    KEYS,
    SCALAR,
    Node,
    Op,
    Shape,
    given,
    linear,
    matrix,
    mix,
    only_first,
    over_tokens,
    pairwise,
    products,
    reduce,
    scale,
    total,
)
from reticent.encrypted.training.recipe import Recipe

ACTIVATION_REACH = 64.0  # its square is still bootstrapped to about 1%


@dataclass(frozen=True)
class Variant:
    """The defaults are the converted model."""

    softmax: bool = False
    layer_norm: bool = False  # before the attention and the feed-forward; `up` holds its gain
    reglu: bool = False  # `up` holds the gates, then what they multiply
    tanh_head: bool = False  # the model's own head and a tanh come before the trained one
    full: bool = False  # every weight is encrypted and trained, and there are no adapters
    every_token: bool = False  # even in the last layer; encrypted matrices need it


class Group(NamedTuple):
    """How AdamW-HE treats a kind of weight."""

    speed: float  # times the learning rate
    unit: float  # the root mean square gradient at which the optimiser's range ends


HEAD, DOWN, UP, FULL = Group(0.4, 1.0), Group(0.6, 0.25), Group(1.0, 0.25), Group(0.02, 2.0)


class Weight(NamedTuple):
    """The network reads `gain` times the stored value, plus any `base`."""

    name: str
    initial: Array  # stored
    gain: float
    unit: float  # of the gradient of what the network reads
    base: Array = None  # of a matrix; without it, a bootstrap's noise would drown its steps


class Watch(NamedTuple):
    name: str
    node: Node
    limit: float  # on its absolute value


class Network:
    """Records the layers from `first` on. `x` is what those before give, at every token."""

    def __init__(
        self,
        model: Transformer,
        first: int,
        tokens: int,
        outputs: int,
        recipe: Recipe,
        variant: Variant,
    ) -> None:
        self._tokens, self._recipe, self._variant = tokens, recipe, variant
        self._within, self._random = model.layers[0].head_width, np.random.default_rng(recipe.seed)
        self.stored, self.mask = given(SCALAR).bounded(1), given(Shape(True))
        self.x = x = given(Shape(True, model.width // self._within, self._within))
        self.weights: list[Node] = []
        self.watches: list[Watch] = []
        for number, layer in enumerate(model.layers[first:], first + 1):
            self._place = f"layer {number}"
            last = number == len(model.layers) and not variant.every_token
            x = self._feed_forward(layer, self._attention(layer, x, last))
        self._place = "the head"
        x = self._normalised(_first(x) if x.shape.tokens else x)
        if variant.tanh_head and model.head:
            x = total(linear(model.head.weight, x), plus=model.head.bias)
            x = self._smooth("tanh", x, functions.TANH)
        self.outputs = [self._output(x, index) for index in range(outputs)]

    def _attention(self, layer: Layer, x: Node, last: bool) -> Node:
        """In the last layer only the first token asks."""
        normal = self._normalised(x)
        asking = _first(normal) if last else normal
        softmax, root = self._variant.softmax, layer.head_width**0.5
        gain = (root if softmax else 2 * root * 2**layer.squarings) ** -0.5
        queries = self._adapted("query", layer.query, asking, gain)
        keys = self._adapted("key", layer.key, normal, gain)
        values = self._adapted("value", layer.value, normal, 1)
        if softmax:
            weights = self._softmax(queries, keys)
        else:
            z = self._watched("attention", _distances(queries, keys).bounded(1), KERNEL_REACH)
            weights = functions.kernel(z, layer.squarings)
            if last:
                weights = products((weights, self.mask)).bounded(1)
            else:
                values = products((values, self.mask))
        gathered = (
            over_tokens(products((weights, values))) if last else mix(Op.MIX, weights, values)
        )
        residual = asking if normal is x else _first(x) if last else x
        return total(residual, self._affine("output", layer.output, gathered))

    def _softmax(self, queries: Node, keys: Node) -> Node:
        heads, reach = keys.shape.heads, functions.SCORE_REACH
        if queries.shape.tokens:
            scores = self._watched("attention", pairwise(Op.SCORES, queries, keys), reach)
            mask = Node(Op.BY_KEY, (self.mask,), Shape(True, heads, KEYS))
            return functions.softmax(scores, mask, lambda y: reduce(y, heads), self._tokens)
        scores = products((queries, keys), shape=Shape(True, heads))
        self._watched("attention", scores, reach)
        return functions.softmax(scores, self.mask, over_tokens, self._tokens)

    def _feed_forward(self, layer: Layer, z: Node) -> Node:
        normal = self._normalised(z)
        if self._variant.reglu:
            weights, biases = (np.split(part, 2) for part in layer.up)
            gate = self._affine("gate", Affine(weights[0], biases[0]), normal)
            up = self._affine("up", Affine(weights[1], biases[1]), normal)
            hidden = products((self._smooth("gate", gate, functions.RELU), up))
        else:
            up = self._watched("activation", self._affine("up", layer.up, normal), ACTIVATION_REACH)
            hidden = products((up, up)).bounded(ACTIVATION_REACH)
        if not np.array_equal(layer.skip, np.eye(len(layer.skip))):
            z = self._product("skip", layer.skip, z, 1)
        return total(self._affine("down", layer.down, hidden), z)

    def _normalised(self, x: Node) -> Node:
        if not self._variant.layer_norm:
            return x
        share, (low, high) = 1 / x.shape.features, functions.VARIANCES
        centred = total(x, scale(reduce(x).bounded(x.shape.features), -share))
        squares = products((centred, centred), shape=Shape(x.shape.tokens))
        variance = self._watched("norm", scale(squares.bounded(8 / share), share), high)
        return products((centred, functions.inverse_sqrt(variance, low, high)))

    def _smooth(self, name: str, x: Node, function: Chebyshev) -> Node:
        return functions.smooth(self._watched(name, x, function.high), function)

    def _adapted(self, name: str, affine: Affine, x: Node, gain: float) -> Node:
        """x W + (x A) B, with B zero at first. Each row of A and column of B is one vector."""
        frozen = self._affine(name, affine, x, gain)
        if self._variant.full or self._recipe.layers == "none":
            return frozen
        (outputs, inputs), pairs = affine.weight.shape, []
        for r in range(self._recipe.rank):
            initial = self._random.uniform(-1, 1, inputs) / inputs**0.5
            down = self._weight(f"{name} down {r}", initial, DOWN)
            up = self._weight(f"{name} up {r}", np.zeros(outputs), UP, gain)
            pairs.append((products((down, x), shape=Shape(x.shape.tokens)), up))
        return total(frozen, products(*pairs))

    def _affine(self, name: str, affine: Affine, x: Node, gain: float = 1) -> Node:
        product = self._product(name, affine.weight, x, gain)
        if self._variant.full:
            product = total(product, self._weight(f"{name} bias", 0 * affine.bias, FULL, gain))
        return total(product, plus=gain * affine.bias)

    def _product(self, name: str, weight: Array, x: Node, gain: float) -> Node:
        if self._variant.full:
            return matrix(self._weight(name, 0 * weight, FULL, gain, gain * weight), x)
        return linear(gain * weight, x)

    def _output(self, state: Node, index: int) -> Node:
        weight = self._weight(f"weight {index}", np.zeros(state.shape.features), HEAD)
        bias = self._weight(f"bias {index}", np.zeros(()), HEAD)
        return total(products((weight, state), shape=SCALAR), bias)

    def _weight(
        self, name: str, initial: Array, group: Group, gain: float = 1, base: Array = None
    ) -> Node:
        shape = Shape(False, *initial.shape)
        if initial.ndim == 1:
            shape = Shape(False, len(initial) // self._within, self._within)
        weight = Weight(
            f"{self._place}, {name}",
            initial / group.speed,
            gain * group.speed,
            group.unit / gain,
            base,
        )
        self.weights.append(Node(Op.UNPACK, (self.stored,), shape, weight, bound=1))
        return self.weights[-1]

    def _watched(self, name: str, x: Node, limit: float) -> Node:
        self.watches.append(Watch(f"the {name} of {self._place}", x, limit))
        return x


def _first(x: Node) -> Node:
    return over_tokens(only_first(x))


def _distances(queries: Node, keys: Node) -> Node:
    if queries.shape.tokens:
        return pairwise(Op.DISTANCES, queries, keys)
    difference = total(queries, (-1, keys))
    return products((difference, difference), shape=Shape(True, keys.shape.heads))
