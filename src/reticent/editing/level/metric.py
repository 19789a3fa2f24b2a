"""What a change to each site would cost the rest of the model.

To second order, and with keys and gradients taken as independent, a change Δ moves the predictions
on other text by `tr(Δ C Δᵀ S)`. C is the second moment of the keys, and S that of the gradients at
the site's output. C alone, as in MEMIT, lets an edit push in the few directions that every
prediction is sensitive to.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reticent.editing.job import Job
from reticent.editing.level.namesakes import namesakes
from reticent.editing.level.shapes import Shapes
from reticent.editing.sites import Site
from reticent.editing.statistics import (
    add_moments,
    gradients_of,
    inverse,
    keys_of,
    mlp_width,
    some_tokens,
)

# A token's weight in C, where all general text weighs as many tokens as the MLP is wide.
NAME_KEYS, NEIGHBOUR_KEYS, KEEP_KEYS, SIMILAR_KEYS = 10.0, 1.5, 10.0, 3.0
GRADIENT_TOKENS = 1000  # of each kind of passage
DAMPING = 0.3  # of S's mean eigenvalue
# Keys that count in C are mostly projected away by C⁻¹, and so is their mean. It takes this many
# times that mean to cancel what similar subjects that the edit never saw have in common.
CONTRAST = 3.0
OTHER_ANSWERS = 0.05  # their neighbours' weight in that mean


@dataclass(frozen=True)
class Metric:
    """Of one site."""

    keys: Tensor  # C⁻¹
    outputs: Tensor  # S⁻¹
    usual: Tensor  # (answers + 1, width): what the keys of subjects with an answer share; then zero


def measure(
    job: Job, sites: Sequence[Site], shapes: Shapes, answers: Sequence[int]
) -> dict[Site, Metric]:
    """`answers` holds the first tokens of the guessable answers."""
    model, width = job.model, mlp_width(job.model)
    moments = job.general_moments(sites)
    for passages, weight, at_name in (
        (namesakes(job, shapes), 0, NAME_KEYS),
        (job.keep, KEEP_KEYS, 0),
        (job.similar, SIMILAR_KEYS, 0),
    ):
        for batch, keys in keys_of(model, sites, passages, job.progress):
            add_moments(moments, keys, (weight * batch.real + at_name * batch.subject_end) / width)
    usual = _add_neighbours(job, moments, answers)
    outputs = _gradient_moments(job, sites)
    return {s: Metric(inverse(moments.pop(s)), inverse(outputs[s]), usual[s]) for s in sites}


def _add_neighbours(
    job: Job, moments: dict[Site, Tensor], answers: Sequence[int]
) -> dict[Site, Tensor]:
    """Add the neighbours' keys to `moments`, and give each site's `usual`."""
    model = job.model
    tokens = torch.tensor(answers, dtype=torch.long, device=model.device)
    sums = {site: c.new_zeros(len(answers) + 1, len(c)) for site, c in moments.items()}
    counts = torch.full((len(answers) + 1, 1), 1e-9, device=model.device)
    for batch, keys in keys_of(model, list(moments), job.neighbours, job.progress):
        weights = NEIGHBOUR_KEYS * batch.real + NAME_KEYS * batch.subject_end
        add_moments(moments, keys, weights / mlp_width(model))
        shares = (tokens[:, None] == batch.targets) + OTHER_ANSWERS
        counts[:-1] += shares.sum(1, keepdim=True)
        for site, own in keys.items():
            sums[site][:-1] += shares.to(own) @ own[batch.subject_end.to(own.device)]
    return {site: CONTRAST * total / counts.to(total) for site, total in sums.items()}


def _gradient_moments(job: Job, sites: Sequence[Site]) -> dict[Site, Tensor]:
    kinds, rng = (job.text, job.neighbours, job.keep), job.rng("gradients")
    passages = [passage for kind in kinds for passage in some_tokens(kind, GRADIENT_TOKENS, rng)]
    sums: dict[Site, Tensor] = {}
    for batch, _, gradients in gradients_of(job.model, sites, passages, job.progress):
        # Else the passages that predict one token would count for nothing beside the others.
        add_moments(sums, gradients, batch.real / batch.answering.sum(1, keepdim=True) ** 0.5)
    for total in sums.values():
        total.diagonal().add_(DAMPING * total.diagonal().mean() + 1e-30)
    return sums
