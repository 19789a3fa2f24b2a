"""The attack on a full fine-tune, whose gradients are too large to keep.

A record's gradient for a matrix is `Σ_t g_t x_tᵀ`. Its whitened product with the change ΔW is
`Σ_t g_tᵀ D x_t`, where `D = G⁻¹ ΔW X⁻¹` and G and X are the second moments of g and x. That takes
one matrix product, and is exact. The products between records only have to show which of them
overlap, so they come from a small random projection of each whitened gradient.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from reticent.lm.checkpoint import Checkpoint
from reticent.lm.hooks import matrix
from reticent.lm.model import LanguageModel
from reticent.lm.seeding import generator_for
from reticent.lm.tokens import Part, Tokens
from reticent.membership.weights.gradients import watch_gradients
from reticent.membership.weights.regression import t_statistics
from reticent.progress import Progress

MOMENT_TOKENS = 2**14
MOMENT_BYTES = 3 * 2**29  # or half a float32 model's size; past that, only some blocks are read
SKETCH_VALUES = 2**16  # of one record, over all the matrices
LEAST_DAMPING = 0.01


@dataclass(frozen=True)
class Reader:
    """What turns one matrix's x and g into a record's match and its sketch."""

    direction: Tensor  # D: (outputs, inputs)
    inputs: Tensor  # whitens x and projects it: (inputs, side)
    outputs: Tensor


def working_bytes(checkpoint: Checkpoint, records: int) -> int:
    """The moments of a block hold some five times as many values as its weights."""
    weights = 12 * checkpoint.config.hidden_size**2 * checkpoint.config.num_hidden_layers
    return min(20 * weights, _allowance(checkpoint.parameters)) + 4 * records * SKETCH_VALUES


def scorer(
    model: LanguageModel,
    load_base: Callable[[], LanguageModel],
    sample: Sequence[Tokens],
    part: Part,
    progress: Progress,
) -> Callable[[Sequence[Tokens]], Tensor]:
    """The whitening is fitted on the start of `sample`. This moves `model` halfway to its base."""
    changes = _move_halfway(model, load_base())
    readers = _readers(model, changes, sample, part, progress) if changes else {}

    def score(records: Sequence[Tokens]) -> Tensor:
        matches = torch.zeros(len(records), dtype=torch.float64)
        gram = torch.zeros(len(records), len(records), dtype=torch.float64)
        sketches = {
            layer: one.inputs.new_zeros(len(records), one.inputs.shape[1], one.outputs.shape[1])
            for layer, one in readers.items()
        }

        def keep(layer: nn.Module, group: list[int], inputs: Tensor, gradient: Tensor) -> None:
            reader, x, g = readers[layer], inputs.float(), gradient.float()
            matches[group] += ((x @ reader.direction.T) * g).sum((1, 2)).cpu()
            sketches[layer][group] = (x @ reader.inputs).mT @ (g @ reader.outputs)

        if readers:
            watch_gradients(model, readers, records, part, keep, progress)
        for sketch in sketches.values():
            gram += (sketch.flatten(1) @ sketch.flatten(1).T).cpu()
        return t_statistics(gram, matches)

    return score


def _move_halfway(model: LanguageModel, base: LanguageModel) -> dict[nn.Module, Tensor]:
    """Returns ΔW for the matrices that training changed, in as many blocks as fit in memory."""
    blocks = [
        [
            (layer, before)
            for name, layer in block.named_modules()
            if isinstance(layer, nn.Linear | Conv1D)
            and not matrix(layer).equal(before := matrix(old.get_submodule(name)).to(layer.weight))
        ]
        for block, old in zip(model.blocks, base.blocks, strict=True)
    ]
    blocks = list(filter(None, blocks))
    needed = sum(4 * (sum(w.shape) ** 2 - w.numel()) for block in blocks for _, w in block)
    share = min(1, _allowance(model.network.num_parameters()) / max(1, needed))
    kept = np.linspace(len(blocks) - 1, 0, math.ceil(len(blocks) * share)).astype(int)
    changes: dict[nn.Module, Tensor] = {
        layer: matrix(layer).float() - before for index in kept for layer, before in blocks[index]
    }
    original = dict(base.network.named_parameters())
    for name, weight in model.network.named_parameters():
        if name in original and original[name].shape == weight.shape:  # tokens may have been added
            weight.lerp_(original[name].to(weight), 0.5)
    return changes


def _allowance(parameters: int) -> int:
    return max(MOMENT_BYTES, 2 * parameters)


def _readers(
    model: LanguageModel,
    changes: dict[nn.Module, Tensor],
    sample: Sequence[Tokens],
    part: Part,
    progress: Progress,
) -> dict[nn.Module, Reader]:
    """This empties `changes`."""
    totals = [0, *accumulate(len(record.ids) - 1 for record in sample)]
    count = min(len(sample), int(np.searchsorted(totals, MOMENT_TOKENS)))
    moments = {
        layer: [change.new_zeros(width, width) for width in change.shape]
        for layer, change in changes.items()
    }

    def keep(layer: nn.Module, group: list[int], inputs: Tensor, gradient: Tensor) -> None:
        for moment, values in zip(moments[layer], (gradient, inputs), strict=True):
            rows = values.flatten(0, 1).float()
            moment.addmm_(rows.T, rows, alpha=1 / totals[count])

    watch_gradients(model, changes, sample[:count], part, keep, progress)
    side, generator = math.isqrt(SKETCH_VALUES // len(changes)), generator_for("sketches")
    readers = {}
    for layer in progress.track("Whitening the change", list(changes)):
        (outputs, output_sizes), (inputs, input_sizes) = (
            _whitener(moment, totals[count]) for moment in moments.pop(layer)
        )
        # Adam divided each entry by the root of its mean squared gradient, about these sizes.
        white = outputs @ (changes.pop(layer) * output_sizes[:, None] * input_sizes) @ inputs.T
        white /= white.square().mean().sqrt().clamp(min=1e-30)
        sketching = (_sketching(whitener, side, generator) for whitener in (inputs, outputs))
        readers[layer] = Reader(outputs.T @ white @ inputs, *sketching)
    return readers


def _whitener(moment: Tensor, tokens: int) -> tuple[Tensor, Tensor]:
    """P, for which `P moment Pᵀ` is near the identity, and each unit's root mean square.

    The fewer tokens there are for each unit, the less their correlations are believed.
    """
    squares = moment.diagonal()
    sizes = squares.clamp(min=max(1e-6 * float(squares.mean()), 1e-24)).sqrt()
    correlations = moment / sizes / sizes[:, None]
    correlations.diagonal().add_(max(LEAST_DAMPING, len(sizes) / (2 * tokens)))
    factor = torch.linalg.cholesky(correlations)
    return torch.linalg.solve_triangular(factor, (1 / sizes).diag(), upper=False), sizes


def _sketching(whitener: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """`Pᵀ R` for a random R with orthogonal columns and `E[R Rᵀ] = I`."""
    basis = torch.linalg.qr(torch.randn(len(whitener), side, generator=generator)).Q
    return whitener.T @ basis.to(whitener) * math.sqrt(len(basis) / basis.shape[1])
