"""AdamW-HE, on all the trained weights as one vector.

The step is m / √(v + ε), with ε inside the root and so large that a polynomial and two Newton
steps reach it. Gradients arrive times √(1 - β₂), and the corrections of m and v for their start
at zero go into the plaintext rate, so that between two bootstraps ten levels do.
"""

import math

from reticent.encrypted.training.graph.functions import inverse_sqrt
from reticent.encrypted.training.graph.network import Watch
from reticent.encrypted.training.graph.nodes import (
    SCALAR,
    Node,
    Op,
    given,
    products,
    scale,
    total,
)
from reticent.encrypted.training.recipe import Recipe

MOMENTUM, MEMORY = 0.8, 0.99  # β₁ and β₂
REACH = 2.0  # of v; an interval of length 2 saves a level
EPSILON = 2.5e-4 * REACH
GRADIENT_GAIN = math.sqrt(REACH * (1 - MEMORY))  # for a gradient of one unit
_BOUND = 0.25


class Optimiser:
    def __init__(self) -> None:
        self.stored, self.moments = given(SCALAR).bounded(1), given(SCALAR).bounded(_BOUND)
        self.gradient = g = given(SCALAR).bounded(_BOUND)
        m, v = _halves(self.moments)
        m = total(scale(m, MOMENTUM).bounded(_BOUND), g)
        v = total(scale(v, MEMORY).bounded(_BOUND), products((g, g)).bounded(_BOUND))
        # Side by side, one bootstrap serves both.
        self.new_moments = Node(Op.STACK, (m.bounded(_BOUND), v.bounded(_BOUND)), SCALAR)
        m, v = _halves(self.new_moments.bounded(_BOUND))
        self.watch = Watch("the optimiser", v, REACH)
        step = products((scale(m, "rate").bounded(_BOUND), inverse_sqrt(v, 0, REACH, EPSILON)))
        self.new_stored = total(scale(self.stored, "kept"), step).bounded(1)


def factors(recipe: Recipe, step: int) -> dict[str, float]:
    """The optimiser's named factors. Steps count from 0."""
    rate = recipe.rate_at(step)
    mean = (1 - MOMENTUM) / (1 - MOMENTUM ** (step + 1)) / math.sqrt(1 - MEMORY)
    return {
        "rate": -rate * mean * math.sqrt(1 - MEMORY ** (step + 1)),
        "kept": 1 - rate * recipe.decay,
    }


def _halves(moments: Node) -> list[Node]:
    return [Node(Op.HALF, (moments,), SCALAR, half, _BOUND) for half in (0, 1)]
