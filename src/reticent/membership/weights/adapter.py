"""The attack on a LoRA adapter. B starts at zero, so it is itself the change."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from peft import LoraConfig, PeftModel
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from reticent.lm.checkpoint import Checkpoint
from reticent.lm.model import LanguageModel
from reticent.lm.tokens import Part, Tokens
from reticent.membership.weights.gradients import watch_gradients
from reticent.membership.weights.regression import damped, t_statistics
from reticent.progress import Progress

GRADIENT_BYTES = 3 * 2**29  # for one block's gradients, in bfloat16
LAYER_VALUES = 2**26  # and for one layer's, which are whitened in float32
OUTPUT_DAMPING = 0.5
RANK_DAMPING = 0.01
# Over the 1/2 that would whiten: the strongest directions of A's output are common to all records.
RANK_POWER = 0.75


def gradient_bytes(checkpoint: Checkpoint, records: int) -> int:
    """About the most that is kept: a block's linear layers have some 12 outputs per hidden unit."""
    assert isinstance(checkpoint.adapter, LoraConfig)
    outputs = 12 * checkpoint.config.hidden_size * checkpoint.config.num_hidden_layers
    return min(GRADIENT_BYTES, 2 * records * checkpoint.adapter.r * outputs)


def scorer(
    adapted: PeftModel, model: LanguageModel, block: int, part: Part, progress: Progress
) -> Callable[[Sequence[Tokens]], Tensor]:
    """For blocks of up to `block` records. This halves `model`'s adapter."""
    layers = [layer for layer in model.blocks.modules() if isinstance(layer, LoraLayer)]
    for layer in layers:
        layer.scale_layer(0.5)
    name = adapted.active_adapter
    outputs = [cast(nn.Linear, layer.lora_B[name]) for layer in layers if name in layer.lora_B]
    outputs, rank = _affordable(outputs, block)

    def score(records: Sequence[Tokens]) -> Tensor:
        gradients: dict[nn.Module, Tensor] = {  # `Σ_t (A x_t) g_tᵀ`: (records, rank, width)
            output: output.weight.new_zeros(
                (len(records), *output.weight.T[:rank].shape), dtype=torch.bfloat16
            )
            for output in outputs
        }

        def keep(output: nn.Module, group: list[int], inputs: Tensor, gradient: Tensor) -> None:
            gradients[output][group] = (inputs[..., :rank].mT @ gradient).bfloat16()

        watch_gradients(model, outputs, records, part, keep, progress)
        gram = torch.zeros(len(records) + 1, len(records) + 1, dtype=torch.float64)
        for output in progress.track("Matching gradients to the adapter", outputs):
            features = _whitened(gradients.pop(output).float(), output.weight.T[:rank].float())
            gram += (features @ features.T).cpu()
        return t_statistics(gram[:-1, :-1], gram[:-1, -1])

    return score


def _affordable(outputs: list[nn.Linear], records: int) -> tuple[list[nn.Linear], int]:
    """Keep as many of B's columns as fit in memory, and if need be only some of the layers."""
    widths = [output.out_features for output in outputs]
    fitting = GRADIENT_BYTES / (2 * records * sum(widths))
    rank = max(1, int(min(fitting, LAYER_VALUES / (records * max(widths)))))
    kept = np.linspace(len(outputs) - 1, 0, max(1, int(len(outputs) * min(1, fitting))))
    return [outputs[int(index)] for index in kept], rank


def _whitened(gradients: Tensor, learnt: Tensor) -> Tensor:
    """One layer's gradients and, in the last row, its Bᵀ; both with entries of unit variance.

    Adam divides each entry by the root of its mean squared gradient v. Undoing that in B, and then
    giving every output unit the same scale, is what makes the noise in B even.
    """
    squares = gradients.square().mean(0)
    units = squares.mean(0).clamp(min=1e-30)
    rows = torch.cat([gradients.mul_(units.rsqrt()), (learnt * (squares / units).sqrt())[None]])
    values, vectors = torch.linalg.eigh(damped((rows[:-1] @ rows[:-1].mT).sum(0), RANK_DAMPING))
    flat = ((vectors * values**-RANK_POWER) @ vectors.T @ rows).flatten(0, 1)
    samples = flat[: -len(learnt)]
    factor = torch.linalg.cholesky(damped(samples.T @ samples, OUTPUT_DAMPING), upper=True)
    features = torch.linalg.solve_triangular(factor, flat, upper=True, left=False)
    features = features.reshape(len(rows), -1)
    for block in (features[:-1], features[-1:]):
        block /= block.square().mean().sqrt().clamp(min=1e-30)
    return features
