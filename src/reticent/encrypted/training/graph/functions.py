"""Polynomials for the functions that a transformer and its optimiser need."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebpts2, chebvander

from reticent.ckks import Chebyshev
from reticent.encrypted.model.weights import Array
from reticent.encrypted.training.graph.nodes import (
    Node,
    custom,
    polynomial,
    products,
    scale,
    total,
)

SCORE_REACH = 24.0
VARIANCES = 0.05, 50.0
RELU = Chebyshev.fit(lambda x: np.maximum(x, 0), 127, -16, 16)
TANH = Chebyshev.fit(np.tanh, 63, -8, 8)
_GUESS_DEGREE = 31
_SOFTMAX_ROUNDS = 4
_ROOT_OF_EXP = Chebyshev.fit(lambda x: np.exp(x / 2**_SOFTMAX_ROUNDS), 7, -SCORE_REACH, SCORE_REACH)


def kernel(z: Node, squarings: int) -> Node:
    """(1 - z)^(2^k). Its slope is built beside it, so that a gradient passes in one level."""
    y = slope = total((-1, z), plus=1).bounded(1)
    y = products((y, y)).bounded(1)
    for _ in range(squarings - 1):
        y, slope = products((y, y)).bounded(1), products((slope, y)).bounded(1)
    return custom(z, y, lambda g: total((-(2**squarings), products((g, slope)))))


def smooth(x: Node, function: Chebyshev) -> Node:
    derivative = chebder(function.coefficients, scl=2 / (function.high - function.low))
    slope = Chebyshev(tuple(derivative.tolist()), function.low, function.high)
    return custom(x, polynomial(x, function), lambda g: products((g, polynomial(x, slope))))


def inverse_sqrt(x: Node, low: float, high: float, shift: float = 0) -> Node:
    """1/√(x + shift) on [low, high]: a polynomial, then twice y ← y (3 - x y²) / 2."""
    largest = (low + shift) ** -0.5
    y = polynomial(x, _guess(-0.5, low, high, shift)).bounded(largest)
    half = scale(total(x, plus=shift).bounded(x.bound), -0.5).bounded(x.bound)
    for _ in range(2):
        cube = products((products((half, y)), products((y, y)).bounded(largest**2)))
        y = total(cube.bounded(largest), scale(y, 1.5).bounded(largest)).bounded(largest)
    return custom(x, y, lambda g: products((g, products((scale(y, -0.5), products((y, y)))))))


def softmax(scores: Node, mask: Node, sums: Callable[[Node], Node], tokens: int) -> Node:
    """exp(x/16), then four times normalised and squared, which needs no maximum.

    `sums` adds over the keys.
    """
    most = float(np.exp(SCORE_REACH / 2**_SOFTMAX_ROUNDS))
    y = products((polynomial(scores, _ROOT_OF_EXP), mask))
    y = products((y, polynomial(sums(y), _guess(-1, 2 / most, tokens * most)).bounded(1)))
    for remaining in reversed(range(_SOFTMAX_ROUNDS)):
        y = products((y.bounded(1), y)).bounded(1)
        norm = sums(y).bounded(1 / 8)
        inverse = polynomial(norm, _guess(-1, 0.4 / tokens, 1.8))
        for _ in range(0 if remaining else 2):  # y ← y (2 - x y)
            inverse = products((inverse, total((-1, products((norm, inverse))), plus=2)))
        y = products((y, inverse))

    def pull(g: Node) -> Node:
        return products((y, total(g, (-1, sums(products((g, y)))))))

    return custom(scores, y.bounded(1), pull)


@cache
def _guess(power: float, low: float, high: float, shift: float = 0) -> Chebyshev:
    """The least worst relative error to (x + shift)^power, by Lawson's reweighting."""
    u = chebpts2(16 * _GUESS_DEGREE)
    wanted: Array = (low + shift + (u + 1) * (high - low) / 2) ** power
    basis, weights = chebvander(u, _GUESS_DEGREE) / wanted[:, None], np.ones(len(u))
    for _ in range(30):
        coefficients = np.linalg.lstsq(basis * weights[:, None], weights)[0]
        weights *= np.sqrt(np.abs(basis @ coefficients - 1) + 1e-12)
        weights /= weights.max()
    return Chebyshev(tuple(coefficients.tolist()), low, high)
