"""The direction in which training moved the weights for some records.

Under Adam a record adds about `c P G` to a matrix: G is its gradient, and P scales each row and
column by its usual gradient. Later steps undo the part that other records are sensitive to, so
only the rest is there to take back.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from reticent.editing.job import WeightEdit
from reticent.editing.sites import Site
from reticent.editing.statistics import add_moments, gradients_of
from reticent.lm.hooks import matrix
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage
from reticent.progress import Progress

UNDONE = 1.0  # later steps leave `1 / (1 + UNDONE λ)` of a direction, with λ of mean 1

Matrices = dict[Site, Tensor]


class Factor:
    """For the rows or the columns of a matrix, from the second moment of its gradients or keys."""

    def __init__(self, moment: Tensor) -> None:
        sizes = (moment.diagonal() + 1e-6 * moment.diagonal().mean() + 1e-30).sqrt()
        self._roots = sizes.sqrt()[:, None]
        curvature = moment * (UNDONE / sizes.mean() / self._roots) / self._roots.T
        curvature.diagonal().mul_(1.001).add_(1)  # rounding errors can outweigh the 1
        self._lower = torch.linalg.cholesky(curvature)

    def __matmul__(self, columns: Tensor) -> Tensor:
        return torch.cholesky_solve(columns / self._roots, self._lower) / self._roots


@dataclass(frozen=True)
class Preconditioner:
    """P, with what later steps undo: a factor for the rows and one for the columns of each site."""

    factors: Mapping[Site, tuple[Factor, Factor]]

    @classmethod
    def fit(
        cls,
        model: LanguageModel,
        sites: Sequence[Site],
        typical: Sequence[Passage],
        progress: Progress,
    ) -> "Preconditioner":
        rows: Matrices = {}
        columns: Matrices = {}
        for batch, keys, gradients in gradients_of(model, sites, typical, progress):
            add_moments(rows, gradients, batch.real)
            add_moments(columns, keys, batch.real)
        return cls({s: (Factor(rows.pop(s)), Factor(columns.pop(s))) for s in sites})

    def __call__(self, gradient: Matrices, sites: Sequence[Site]) -> Matrices:
        factors = ((site, *self.factors[site]) for site in sites)
        return {site: rows @ (columns @ gradient[site].T).T for site, rows, columns in factors}


def gradient(
    model: LanguageModel,
    sites: Sequence[Site],
    passages: Sequence[Passage],
    shares: Tensor,
    progress: Progress,
) -> Matrices:
    """Of the answers' log-probability, with each passage weighted by its share."""
    sums = {site: torch.zeros_like(matrix(site.module(model))) for site in sites}
    for batch, keys, gradients in gradients_of(model, sites, passages, progress):
        for site, total in sums.items():
            weighted = gradients[site] * shares[batch.indices, None, None].to(total)
            total.addmm_(weighted.flatten(0, 1).T, keys[site].flatten(0, 1))
    return sums


def product(a: Matrices, b: Matrices) -> float:
    """Over the sites of `a`."""
    return sum(float((a[site] * b[site]).sum()) for site in a)


def scaled(matrices: Matrices, factor: float) -> Matrices:
    return {site: factor * own for site, own in matrices.items()}


def subtract(model: LanguageModel, *steps: Matrices) -> WeightEdit:
    edit = WeightEdit(model)
    for step in steps:
        for site, change in step.items():
            edit.add(site, -change)
    return edit


@contextmanager
def without(model: LanguageModel, *steps: Matrices) -> Iterator[None]:
    edit = subtract(model, *steps)
    try:
        yield
    finally:
        edit.undo()
