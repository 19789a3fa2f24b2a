"""The matrices that an edit may change, and a view of what passes through them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from reticent.lm.hooks import hooked
from reticent.lm.model import LanguageModel


class Site(NamedTuple):
    """A projection in one of the blocks. Its inputs are called keys."""

    layer: int
    path: str  # from the block

    @classmethod
    def mlp(cls, model: LanguageModel, layer: int) -> "Site":
        return cls(layer, model.family.mlp_output)

    def module(self, model: LanguageModel) -> nn.Module:
        return model.blocks[self.layer].get_submodule(self.path)


def projections(model: LanguageModel, part: str = "") -> list[Site]:
    """All of them, or those with `part` in their path."""
    return [
        Site(layer, path)
        for layer, block in enumerate(model.blocks)
        for path, module in block.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and part in path
    ]


class Trace:
    """The keys and the outputs of some sites in one pass, each (rows, length, width)."""

    def __init__(self) -> None:
        self.keys: dict[Site, Tensor] = {}
        self.outputs: dict[Site, Tensor] = {}

    def gradients(self, loss: Tensor, slope: Tensor | None = None) -> dict[Site, Tensor]:
        """Of `loss` at the outputs. `slope` is the gradient at a `loss` that is no scalar."""
        found = torch.autograd.grad(loss, list(self.outputs.values()), slope)
        return dict(zip(self.outputs, found, strict=True))


@contextmanager
def tracing(model: LanguageModel, sites: Iterable[Site], gradients: bool = True) -> Iterator[Trace]:
    trace = Trace()

    def record(site: Site, keys: Tensor, output: Tensor) -> Tensor:
        trace.keys[site] = keys.detach()
        trace.outputs[site] = output.requires_grad_(gradients)
        return output.clone()  # Falcon adds to it in place

    modules = {site: site.module(model) for site in sites}
    with torch.set_grad_enabled(gradients), hooked(modules, record):
        yield trace
