"""The transformer, written once, over operations that are all polynomial.

Attention is a Gaussian kernel, not normalised: S_ij = exp(-|q_i - k_j|² / (2 √d)). With
z = |q_i - k_j|² / (2 √d 2^k), it is computed as (1 - z)^(2^k).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from reticent.encrypted.model.weights import Affine, Array, Layer, Transformer

V = TypeVar("V")


class Operations(Protocol[V]):
    """A value holds features for each token of each text, or a number for each pair of tokens."""

    def linear(self, terms: Sequence[tuple[Array, V]], bias: Array | None) -> V:
        """Σ weight x + bias."""

    def add(self, a: V, b: V) -> V: ...

    def square(self, a: V) -> V: ...

    def complement(self, a: V) -> V:
        """1 - a."""

    def masked(self, a: V) -> V:
        """Zero at the padding."""

    def first(self, a: V) -> V:
        """The first token alone."""

    def distances(self, queries: V, keys: V, head_width: int) -> V:
        """|q_i - k_j|², for each head."""

    def attend(self, weights: V, values: V, head_width: int) -> V:
        """Σ_j weights_ij values_j, for each head."""

    def witness_largest(self, a: V) -> V:
        """Pass `a` on, and let the client learn its largest entry."""

    def witness_sum(self, a: V) -> V:
        """Pass `a` on, and let the client learn the largest sum of a token's features."""


def forward(ops: Operations[V], model: Transformer, x: V) -> V:
    """The head's outputs, or without a head the first token's state."""
    *earlier, last = model.layers
    x = through(ops, earlier, x)
    if model.head:
        weight, bias = model.head
        down = Affine(weight @ last.down.weight, weight @ last.down.bias + bias)
        last = replace(last, down=down, skip=weight @ last.skip)
    return feed_forward(ops, last, attention(ops, last, ops.first(x), x))


def through(ops: Operations[V], layers: Sequence[Layer], x: V) -> V:
    """Every token's state after these layers."""
    for layer in layers:
        x = feed_forward(ops, layer, attention(ops, layer, x, x))
    return x


def attention(ops: Operations[V], layer: Layer, asking: V, x: V) -> V:
    """The tokens `asking`, each with what it gathers from all those of `x`."""
    gathered = gather(ops, layer, asking, x)
    return ops.add(asking, ops.linear([(layer.output.weight, gathered)], layer.output.bias))


def gather(ops: Operations[V], layer: Layer, asking: V, x: V) -> V:
    gain = (2 * layer.head_width**0.5 * 2**layer.squarings) ** -0.5
    queries, keys = (
        _project(ops, layer, "query", asking, gain),
        _project(ops, layer, "key", x, gain),
    )
    kernel = ops.complement(ops.witness_largest(ops.distances(queries, keys, layer.head_width)))
    for _ in range(layer.squarings):
        kernel = ops.square(kernel)
    return ops.attend(kernel, ops.masked(_project(ops, layer, "value", x, 1)), layer.head_width)


def feed_forward(ops: Operations[V], layer: Layer, z: V) -> V:
    squares = ops.witness_sum(ops.square(ops.linear([(layer.up.weight, z)], layer.up.bias)))
    return ops.linear([(layer.down.weight, squares), (layer.skip, z)], layer.down.bias)


def _project(ops: Operations[V], layer: Layer, name: str, x: V, gain: float) -> V:
    weight, bias = getattr(layer, name)
    terms = [(gain * weight, x)]
    if adapter := layer.adapters.get(name):
        terms.append((gain * adapter.up, ops.linear([(adapter.down, x)], None)))
    return ops.linear(terms, gain * bias)
