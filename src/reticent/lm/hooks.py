"""Temporary views into a model, and temporary changes to it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from reticent.lm.model import LanguageModel

Name = TypeVar("Name")
Hook = Callable[[Name, Tensor, Tensor], Tensor | None]
"""Takes a module's name, such as its layer, its input and its output; may return another output."""

ROUNDING_GROUP = 64  # weights that share a scale, as in bitsandbytes


def first(output: Any) -> Tensor:
    """The blocks of some families return a tuple that starts with the hidden states."""
    return output[0] if isinstance(output, tuple) else output


@contextmanager
def hooked(modules: Mapping[Name, nn.Module], hook: Hook[Name]) -> Iterator[None]:
    def call(name: Name, _: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> Tensor | None:
        return hook(name, inputs[0], first(output))

    with ExitStack() as handles:
        for name, module in modules.items():
            handles.enter_context(module.register_forward_hook(partial(call, name)))
        yield


def at_mlp_outputs(
    model: LanguageModel, layers: Iterable[int], hook: Hook[int]
) -> AbstractContextManager[None]:
    """Hook the MLPs' output projections, whose inputs are the keys."""
    return hooked({layer: model.mlp_output(layer) for layer in layers}, hook)


def skipping_mlps(
    model: LanguageModel, where: Mapping[int, Tensor]
) -> AbstractContextManager[None]:
    """Zero the output of each layer's MLP at the tokens of its (rows, length) mask."""

    def skip(layer: int, _: Tensor, output: Tensor) -> Tensor:
        return output.masked_fill(where[layer].to(output.device)[..., None], 0)

    return hooked({layer: model.mlp(layer) for layer in where}, skip)


def matrix(module: nn.Module) -> Tensor:
    """A view of a projection's weight as (outputs, inputs), however it is stored."""
    module = getattr(module, "base_layer", module)  # under an adapter
    weight = module.get_parameter("weight").data
    return weight.T if isinstance(module, Conv1D) else weight


@contextmanager
def rounded(model: LanguageModel, bits: int) -> Iterator[None]:
    """Round the blocks' matrices to the nearest of `2**bits` levels, in groups along the input."""
    weights = [matrix(m) for m in model.blocks.modules() if isinstance(m, nn.Linear | Conv1D)]
    originals = [weight.to("cpu", copy=True) for weight in weights]
    try:
        for weight in weights:
            for group in weight.split(ROUNDING_GROUP, dim=1):
                low, high = torch.aminmax(group.float(), dim=1, keepdim=True)
                step = ((high - low) / (2**bits - 1)).clamp(min=1e-12)
                group.copy_(((group - low) / step).round() * step + low)
        yield
    finally:
        for weight, original in zip(weights, originals, strict=True):
            weight.copy_(original)
