"""Each token's input to some linear layers, and the gradient at their output."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from reticent.lm.batches import Batch, by_length
from reticent.lm.head import Head
from reticent.lm.model import LanguageModel
from reticent.lm.tokens import Part, Tokens
from reticent.lm.training import backpropagate
from reticent.progress import Progress

Keep = Callable[[nn.Module, list[int], Tensor, Tensor], None]
"""Takes a layer, some records' indices, and their inputs and gradients: (records, tokens, width).
Both are zero at the padding."""


def watch_gradients(
    model: LanguageModel,
    layers: Iterable[nn.Module],
    records: Sequence[Tokens],
    part: Part,
    keep: Keep,
    progress: Progress,
) -> None:
    """The gradients are those of the log-probability of each record's `part`."""

    def watch(layer: nn.Module, inputs: tuple[Tensor], result: Tensor) -> Tensor:
        if result.dim() == 3:  # DoRA also calls B on an identity matrix
            if not result.requires_grad:
                result = result.requires_grad_().clone()  # a leaf could not be added to in place
            result.register_hook(partial(received, layer, inputs[0].detach()))
        return result

    def received(layer: nn.Module, inputs: Tensor, gradient: Tensor) -> None:
        keep(layer, group, inputs.to(gradient) * batch.real.to(gradient)[..., None], gradient)

    head = Head(model)
    sequences = [record.ids for record in records]
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(watch))
        for group in progress.track("Taking gradients", by_length(sequences, model.device)):
            batch = Batch.of([sequences[index] for index in group], model.device)
            wanted = np.concatenate([records[index].parts[1:] == part for index in group])
            backpropagate(model, head, batch, torch.from_numpy(wanted))
