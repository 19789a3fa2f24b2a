"""ROME: a rank-one change to one MLP for each fact, `ΔW = δ uᵀ / (u · k)` with `u = C⁻¹ k`."""

import torch
from torch import Tensor

from reticent.editing.job import Job, WeightEdit
from reticent.editing.layers import best_layer
from reticent.editing.sites import Site
from reticent.editing.values import Search, replayed, search_value
from reticent.files.facts import Fact

CLAMP = 4.0


def rome(job: Job, search: Search) -> WeightEdit:
    layer = best_layer(job) if search.layer is None else search.layer
    site = Site.mlp(job.model, layer)
    factor = torch.linalg.cholesky(job.general_moments([site])[site])
    edit = WeightEdit(job.model)
    for fact in job.progress.track("Editing", job.facts):
        edit.add(site, rome_change(job, fact, search, layer, factor))
    return edit


def rome_change(job: Job, fact: Fact, search: Search, layer: int, factor: Tensor) -> Tensor:
    """`factor` is C's Cholesky factor. With one key in both places the divisor can't near zero."""
    passages, replay = replayed(job, fact, search, layer)
    delta = search_value(job.model, passages, replay.run, replay.values[0], CLAMP, search)
    key = replay.keys[:-1].mean(0)
    direction = torch.cholesky_solve(key[:, None], factor)[:, 0]
    return torch.outer(delta, direction / (direction @ key))
