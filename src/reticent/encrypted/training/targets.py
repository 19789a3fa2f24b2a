"""Labels as targets of size about 1 for the squared error, and outputs as labels again."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from reticent.encrypted.model.task import Task
from reticent.encrypted.model.weights import Array

_SURE = 1e-3  # the least probability of a class
_FURTHEST = 4.0  # standard deviations; an outlier would throw the optimiser out of its range


class Coding(BaseModel):
    """A class's target is 2 (indicator - its share of the rows). Two classes need one output."""

    model_config = ConfigDict(frozen=True)

    task: Task
    shares: list[float] = []  # of the classes that have an output

    @classmethod
    def of(cls, task: Task, labels: Array) -> Self:
        if not task.labels:
            return cls(task=task)
        shares = (np.bincount(labels) / len(labels)).tolist()
        return cls(task=task, shares=shares[1:] if len(shares) == 2 else shares)

    @property
    def outputs(self) -> int:
        return len(self.shares) or 1

    def targets(self, labels: Array) -> NDArray[np.float32]:
        """(rows, outputs)."""
        if not self.shares:
            return labels.clip(-_FURTHEST, _FURTHEST)[:, None]
        indicators = np.eye(self.task.outputs)[labels][:, -self.outputs :]
        return (2 * (indicators - self.shares)).astype(np.float32)

    def read(self, outputs: Array) -> tuple[str, float]:
        if not self.shares:
            return self.task.read(outputs)
        odds = outputs / 2 + self.shares
        odds = np.array([1 - odds[0], odds[0]]) if len(odds) == 1 else odds
        return self.task.read(np.log(np.maximum(odds, _SURE)))


def batches_of(rows: int, size: int, steps: int, seed: int) -> Sequence[list[int]]:
    """Step s takes batch s modulo their number. The first rows come again to fill the last."""
    order = np.random.default_rng(seed).permutation(rows)
    return np.resize(order, (min(-(-rows // size), steps), size)).tolist()
