"""Giving each polynomial a range that ordinary text stays well within."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from reticent.encrypted.model.circuit import forward
from reticent.encrypted.model.embedding import BLANK, Embedder, Framed, Pieces
from reticent.encrypted.model.ranges import KERNEL_REACH
from reticent.encrypted.model.running import in_batches, run_twin, tensors
from reticent.encrypted.model.task import Task
from reticent.encrypted.model.twin import TrainingTwin
from reticent.encrypted.model.weights import Affine, Transformer
from reticent.errors import InputError

_COVERED = 0.999  # of the rows; one freak should not cost every text a level
_KERNEL_MARGIN = 1.25
_MOST_SQUARINGS = 10
_MARGIN = 4  # on a sum of squares, so twice the size


@dataclass(frozen=True)
class Calibration:
    model: Transformer  # with as many squarings as its kernels need
    activation_limits: list[float]
    feature_bound: float


class _MeasuringTwin(TrainingTwin):
    """Also finds the largest of the features that a bootstrap may get."""

    largest = torch.zeros(())

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return self._measured(self._measured(a) + b)

    def attend(self, weights: Tensor, values: Tensor, head_width: int) -> Tensor:
        return self._measured(super().attend(weights, values, head_width))

    def _measured(self, a: Tensor) -> Tensor:
        self.largest = self.largest.maximum(a.abs().flatten(1).amax(1))
        return a


def calibrate(model: Transformer, embedder: Embedder, rows: Sequence[Pieces]) -> Calibration:
    def measure(framed: Framed) -> Tensor:
        x, mask = tensors(embedder, framed)
        twin = _MeasuringTwin(mask)
        forward(twin, model, x)
        return torch.column_stack([twin.largest, *twin.witnesses])

    seen = in_batches(measure, embedder, [BLANK, *rows]).nan_to_num(math.inf, math.inf)
    reached = seen.quantile(_COVERED, dim=0, interpolation="lower").maximum(seen[0])
    if not reached.max() < 2**30 or max(x.squarings for x in model.layers) > _MOST_SQUARINGS:
        raise InputError(
            "The converted model overflows on ordinary text. Give it more --steps, or convert "
            "a model with fewer layers."
        )
    bound, *witnesses = reached.tolist()
    for index, z in enumerate(witnesses[::2]):
        if _KERNEL_MARGIN * z > KERNEL_REACH:  # a squaring more doubles the range
            layers = list(model.layers)
            layers[index] = replace(layers[index], squarings=layers[index].squarings + 1)
            return calibrate(replace(model, layers=tuple(layers)), embedder, rows)
    return Calibration(model, [_MARGIN * total for total in witnesses[1::2]], _MARGIN * bound)


def centred(model: Transformer, embedder: Embedder, rows: Sequence[Pieces]) -> Transformer:
    """The same answers, from first-token states around zero, on which a new head learns faster."""
    middle = run_twin(replace(model, head=None), embedder, rows)[0].nan_to_num().median(0).values
    *earlier, last = model.layers
    last = replace(last, down=last.down._replace(bias=last.down.bias - middle))
    head = model.head and model.head._replace(bias=model.head.bias + model.head.weight @ middle)
    return Transformer((*earlier, last), head)


def standardised(
    model: Transformer, embedder: Embedder, rows: Sequence[Pieces]
) -> tuple[Transformer, Task]:
    """A regressor with outputs of size 1, which the last level and the rounding count on."""
    assert model.head
    outputs = run_twin(model, embedder, rows)[0].nan_to_num()
    mean = float(outputs.median())
    spread = max(float((outputs - mean).abs().quantile(0.68)), 1e-6)
    head = Affine(model.head.weight / spread, (model.head.bias - mean) / spread)
    return replace(model, head=head), Task(mean=mean, spread=spread)
