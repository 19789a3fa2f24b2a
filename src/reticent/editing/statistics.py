"""Second moments of the keys and of the gradients.

An edit that is solved against them changes little wherever they say that keys usually lie.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from random import Random

import torch
from torch import Tensor

from reticent.editing.sites import Site, tracing
from reticent.lm.head import Head
from reticent.lm.hooks import matrix
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, PassageBatch
from reticent.progress import SILENT, Progress

RIDGE = 0.03  # of the mean eigenvalue: a few tokens a dimension leave the smallest ones too small


def keys_of(
    model: LanguageModel,
    sites: Sequence[Site],
    passages: Sequence[Passage],
    progress: Progress = SILENT,
) -> Iterator[tuple[PassageBatch, dict[Site, Tensor]]]:
    batches = list(PassageBatch.split(passages, model.device))
    for batch in progress.track("Measuring the keys", batches):
        with tracing(model, sites, gradients=False) as trace:
            model.hidden(input_ids=batch.inputs)
        yield batch, trace.keys


def gradients_of(
    model: LanguageModel,
    sites: Sequence[Site],
    passages: Sequence[Passage],
    progress: Progress = SILENT,
) -> Iterator[tuple[PassageBatch, dict[Site, Tensor], dict[Site, Tensor]]]:
    """The keys, and the gradients of the answers' log-probabilities at the sites' outputs."""
    head, batches = Head(model), list(PassageBatch.split(passages, model.device))
    for batch in progress.track("Taking gradients", batches):
        with tracing(model, sites) as trace:
            hidden = model.hidden(input_ids=batch.inputs)[batch.answering]
        yield batch, trace.keys, trace.gradients(hidden, head.gradient(hidden, batch.targets)[1])


def some_tokens(passages: Sequence[Passage], tokens: int, rng: Random) -> list[Passage]:
    """Random passages, until they hold so many tokens."""
    shuffled = rng.sample(passages, len(passages))
    starts = accumulate((len(passage.ids) for passage in shuffled), initial=0)
    return [passage for passage, start in zip(shuffled, starts, strict=False) if start < tokens]


def add_moments(sums: dict[Site, Tensor], vectors: dict[Site, Tensor], weights: Tensor) -> None:
    """Add `Σ weight · v vᵀ` to each site's sum. `weights` has one number for each token."""
    counted = weights > 0
    roots = weights[counted].float().sqrt()[:, None]
    for site, own in vectors.items():
        scaled = own[counted.to(own.device)] * roots.to(own.device)
        if site not in sums:
            sums[site] = scaled.new_zeros(scaled.shape[1], scaled.shape[1])
        sums[site].addmm_(scaled.T, scaled)


def key_moments(
    model: LanguageModel,
    sites: Sequence[Site],
    passages: Sequence[Passage],
    progress: Progress = SILENT,
) -> dict[Site, Tensor]:
    """`E[k kᵀ]` over all tokens, regularised."""
    sums: dict[Site, Tensor] = {}
    for batch, keys in keys_of(model, sites, passages, progress):
        add_moments(sums, keys, batch.real)
    for total in sums.values():
        total /= sum(len(passage.ids) - 1 for passage in passages)
        total.diagonal().add_(RIDGE * total.diagonal().mean())
    return sums


def inverse(moment: Tensor) -> Tensor:
    """A first token's key can be a hundred times the others' size. Summing such keys in float32
    leaves errors that outweigh the smallest eigenvalues, unless the diagonal is raised a little."""
    moment.diagonal().mul_(1.001)
    return torch.cholesky_inverse(torch.linalg.cholesky(moment))


def mlp_width(model: LanguageModel) -> int:
    return matrix(model.mlp_output(0)).shape[1]
