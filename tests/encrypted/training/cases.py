"""Small models in every variant, and texts for them."""

from dataclasses import replace

import numpy as np

from reticent.encrypted.model.weights import Affine
from reticent.encrypted.training.course import Course
from reticent.encrypted.training.graph.network import Variant
from reticent.encrypted.training.recipe import Recipe
from tests.encrypted.tiny import random_model

PAPER = Variant(layer_norm=True, reglu=True, tanh_head=True)
VARIANTS = {
    "converted": Variant(),
    "softmax": Variant(softmax=True),
    "paper": PAPER,
    "full": Variant(full=True, every_token=True),
}


def course_of(variant="converted", tokens=4, outputs=1, shape=(), **recipe):
    variant = VARIANTS[variant]
    shape = {"width": 8, "head_width": 4, "inner": 16, "outputs": 8} | dict(shape)
    model = random_model(**shape)
    if variant.reglu:
        halved = (
            Affine(x.down.weight[:, : shape["inner"] // 2], x.down.bias) for x in model.layers
        )
        layers = (replace(x, down=down) for x, down in zip(model.layers, halved, strict=True))
        model = replace(model, layers=tuple(layers))
    return Course(model, tokens, outputs, Recipe(**{"layers": "all", "batch": 2} | recipe), variant)


def texts_for(course, rows, seed=1):
    """Embeddings, mask and targets."""
    rng = np.random.default_rng(seed)
    mask = np.arange(course.tokens) < rng.integers(2, course.tokens + 1, (rows, 1))
    x = rng.normal(size=(rows, course.tokens, course.model.width))
    x = np.where(mask[..., None], x, x[:, :1])
    return x, mask.astype(float), rng.normal(size=(rows, len(course.targets)))


def stir(course):
    """Weights that start at zero would hide most of the backward pass."""
    rng = np.random.default_rng(3)
    for node in course.network.weights:
        if not node.detail.initial.any():
            noise = 0.15 * rng.normal(size=node.detail.initial.shape)
            node.detail = node.detail._replace(initial=np.asarray(noise))
    return course
