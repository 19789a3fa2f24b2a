"""What a run computes: the frozen layers, the network above them, its gradient and optimiser."""

from dataclasses import replace

import numpy as np

from reticent.encrypted.model.ranges import KERNEL_REACH
from reticent.encrypted.model.weights import Array, Transformer
from reticent.encrypted.settings import BATCH
from reticent.encrypted.training.graph.backward import gradients
from reticent.encrypted.training.graph.network import Network, Variant, Watch
from reticent.encrypted.training.graph.nodes import SCALAR, Node, Op, given, products, scale, total
from reticent.encrypted.training.graph.optimiser import GRADIENT_GAIN, Optimiser
from reticent.encrypted.training.recipe import Recipe

CONVERTED = Variant()
TALLY_SQUARINGS = 4
# Each doubles a kernel's range. The tallies need some room, and adapters much more.
_MORE_FROZEN, _MORE_TRAINED = 1, 2


class Course:
    """The loss is half the squared error, summed over the outputs and averaged over the batch."""

    def __init__(
        self,
        model: Transformer,
        tokens: int,
        outputs: int,
        recipe: Recipe,
        variant: Variant = CONVERTED,
    ) -> None:
        self.recipe, self.tokens = recipe, 1 << (tokens - 1).bit_length()
        first = 0 if recipe.layers == "all" else len(model.layers) - 1
        self.model = model = _prepared(model, first)
        if first and variant != CONVERTED:
            raise ValueError("Only the converted model has frozen layers.")
        self.frozen = model.layers[:first]
        self.network = network = Network(model, first, self.tokens, outputs, recipe, variant)
        self.targets = [given(SCALAR) for _ in network.outputs]
        errors = {y: total(y, (-1, t)) for y, t in zip(network.outputs, self.targets, strict=True)}
        self.loss = products(*((error, error) for error in errors.values()))
        # The sum over a small batch is noisy, and must stay in the optimiser's range all the same.
        divisor = max(recipe.batch, (recipe.batch * BATCH) ** 0.5)
        gains = {w: GRADIENT_GAIN / (divisor * w.detail.unit) for w in network.weights}
        self.gradient = Node(Op.PACK, tuple(gradients(errors, network.weights)), SCALAR, gains)
        self.optimiser = Optimiser()
        self.gradient.bounded(self.optimiser.gradient.bound)

    @property
    def ranges(self) -> list[tuple[str, float]]:
        """The name and limit of each value that a forward pass watches, in order."""
        numbers = range(1, len(self.frozen) + 1)
        frozen = [(f"the attention of layer {number}", KERNEL_REACH) for number in numbers]
        return frozen + [(watch.name, watch.limit) for watch in self.network.watches]

    @property
    def tallied(self) -> tuple[str, ...]:
        """The names of all that a step watches."""
        return *(name for name, _ in self.ranges), self.optimiser.watch.name


def tally(watch: Watch) -> Node:
    """(value / limit)^16, summed slot by slot. Summed over steps too, it bounds their largest."""
    x = scale(watch.node, 1 / watch.limit).bounded(1)
    for _ in range(TALLY_SQUARINGS):
        x = products((x, x)).bounded(1)
    return Node(Op.TALLY, (x,), SCALAR, bound=1)


def padded_width(width: int, head_width: int) -> int:
    return width + -width % head_width


def _prepared(model: Transformer, frozen: int) -> Transformer:
    """With wider kernels, and zeros that make every width a number of heads."""
    head_width = model.layers[0].head_width

    def padded(array: Array) -> Array:
        return np.pad(array, [(0, padded_width(size, head_width) - size) for size in array.shape])

    model = model.mapped(padded)
    layers = (
        replace(layer, squarings=layer.squarings + (_MORE_FROZEN if i < frozen else _MORE_TRAINED))
        for i, layer in enumerate(model.layers)
    )
    return replace(model, layers=tuple(layers))
