"""Forgetting whole records, by taking back the steps that training made for them.

Under Adam a record adds about `c P G` to a matrix: G is its gradient halfway between base and
model, and P scales each row and column by its usual gradient. Later steps undo the part that
other records are sensitive to, so only the rest is there to take back. c is found by matching G
against what fine-tuning changed, as the `weights` attack does, and taking back so much that the
records match as well as unseen ones do. Plain ascent on the loss has no such place to stop, and
a record that has become too unlikely is as easy to spot as before.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reticent.editing.job import WeightEdit
from reticent.editing.sites import Site, projections
from reticent.editing.statistics import add_moments, gradients_of, inverse
from reticent.lm.hooks import matrix
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, score_answers
from reticent.progress import SILENT, Progress

UNDONE = 1.0  # later steps leave `1 / (1 + UNDONE λ)` of a direction, with λ of mean 1
DAMPING = 0.5  # in the match
# The match takes back too little, by about these factors: in a full model; in LoRA's B; and in its
# A, which can't be matched, since its start is not known.
FULL, LORA_B, LORA_A = 1.4, 1.1, 5.0
DOUBT = 0.35  # the share by which such a factor may be off
FEWEST_UNSEEN = 8  # to compare likelihoods with

Changes = Mapping[Site, Tensor | None]
Likelihoods = NDArray[np.float64]


@dataclass(frozen=True)
class Part:
    """Prompts or completions: training may have masked the one and not the other."""

    forgotten: Sequence[Passage]
    unseen: Sequence[Passage]


class Side:
    """The rows or the columns of a matrix, from the second moment of their gradients or keys."""

    def __init__(self, moment: Tensor) -> None:
        sizes = (moment.diagonal() + 1e-6 * moment.diagonal().mean() + 1e-30).sqrt()
        identity = torch.eye(len(moment), device=moment.device)
        curvature = moment / torch.outer(sizes, sizes).sqrt()
        lasting = inverse(identity + UNDONE * curvature / sizes.mean())
        self.step = lasting / torch.outer(sizes, sizes).sqrt()
        self.match = (
            inverse(moment / torch.outer(sizes, sizes) + DAMPING * identity) / sizes[:, None]
        )


def fine_tuned(model: LanguageModel, base: LanguageModel | None) -> Changes:
    """What training added to each matrix. `base` is needed unless the model has a LoRA adapter."""
    if sites := projections(model, "lora_"):
        return {s: matrix(s.module(model)).clone() if "lora_B" in s.path else None for s in sites}
    assert base
    changes = {s: matrix(s.module(model)) - matrix(s.module(base)) for s in projections(model)}
    return {site: change for site, change in changes.items() if change.any()}


def take_back(
    model: LanguageModel,
    changes: Changes,
    parts: Sequence[Part],
    typical: Sequence[Passage],
    progress: Progress = SILENT,
) -> WeightEdit:
    """`typical` is a sample of the training records."""
    with _rewound(model, changes, 0.5):
        sides = _sides(model, changes, typical, progress)
        steps = [_steps(model, changes, sides, part, progress) for part in parts]
    with _rewound(model, changes, 1):
        starts = [_likelihoods(model, part) for part in parts]
    edit = WeightEdit(model)

    def subtract(own: dict[Site, Tensor], length: float) -> None:
        for site, step in own.items():
            edit.add(site, -length * step)

    for part, own, start in zip(parts, steps, starts, strict=True):
        # B is what `weights` reads, so the match sets it, and A is left to set the likelihood.
        if unmatched := {site: own.pop(site) for site in list(own) if changes[site] is None}:
            subtract(own, LORA_B)
            subtract(unmatched, _length(model, part, unmatched, LORA_A, start))
        elif own:
            subtract(own, _length(model, part, own, FULL, start))
    return edit


def _length(
    model: LanguageModel, part: Part, steps: dict[Site, Tensor], usual: float, start: Likelihoods
) -> float:
    """How much of `steps` to take back. The records should have gained as much likelihood since
    `start` as unseen ones have. That estimate and the `usual` length count by their precision."""
    if len(part.unseen) < FEWEST_UNSEEN:
        return usual
    count = len(part.forgotten)

    def lead() -> tuple[float, float]:
        now = _likelihoods(model, part)
        rest = now - np.polyval(np.polyfit(start[count:], now[count:], 1), start)
        return rest[:count].mean(), rest[count:].var(ddof=2) * (1 / count + 1 / len(part.unseen))

    before, variance = lead()
    with _rewound(model, steps, usual):
        after, _ = lead()
    fall = max(0, before - after)
    correction = after * fall / (fall**2 + variance / DOUBT**2 + 1e-30)
    return usual * float(np.clip(1 + correction, 0, 2))


def _likelihoods(model: LanguageModel, part: Part) -> Likelihoods:
    scores = score_answers(model, [*part.forgotten, *part.unseen])
    return np.array([float(log_probs.mean()) for log_probs, _ in scores])


def _steps(
    model: LanguageModel,
    changes: Changes,
    sides: dict[Site, tuple[Side, Side]],
    part: Part,
    progress: Progress,
) -> dict[Site, Tensor]:
    """What training added for the part's records."""

    def matched(matrices: Changes) -> dict[Site, Tensor]:
        known = (
            (site, m) for site, m in matrices.items() if m is not None and changes[site] is not None
        )
        return {site: sides[site][0].match @ m @ sides[site][1].match.T for site, m in known}

    patterns = matched(changes)
    matches, contrast = _pass(model, changes, part.forgotten, patterns, None, progress)
    unseen, usual = _pass(model, changes, part.unseen, patterns, None, progress)
    excess = matches - (unseen.mean() if len(unseen) else 0)
    if (wanted := float(excess.mean())) <= 0:
        return {}
    _, gradients = _pass(model, changes, part.forgotten, {}, _shares(excess, unseen), progress)
    steps = {site: sides[site][0].step @ g @ sides[site][1].step for site, g in gradients.items()}
    effect = sum(float(((contrast[s] - usual[s]) * m).sum()) for s, m in matched(steps).items())
    # Where the records' gradients are those of unseen ones, no step can tell them apart.
    return {site: step * (wanted / effect) for site, step in steps.items()} if effect > 0 else {}


def _shares(excess: Tensor, unseen: Tensor) -> Tensor:
    """A record that was repeated in training needs more than the others. As far as they differ
    only by chance, they get the same."""
    if len(excess) < 2:
        return torch.ones_like(excess)
    chance = unseen.var() if len(unseen) > 1 else excess.var() / 2
    trust = (1 - chance / excess.var().clamp(min=1e-30)).clamp(min=0)
    mean = excess.mean().clamp(min=1e-30)
    return (1 + trust * (excess / mean - 1)).clamp(min=0)


@contextmanager
def _rewound(model: LanguageModel, changes: Changes, share: float) -> Iterator[None]:
    edit = WeightEdit(model)
    try:
        for site, change in changes.items():
            if change is not None:
                edit.add(site, -share * change)
        yield
    finally:
        edit.undo()


def _sides(
    model: LanguageModel, changes: Changes, passages: Sequence[Passage], progress: Progress
) -> dict[Site, tuple[Side, Side]]:
    rows: dict[Site, Tensor] = {}
    columns: dict[Site, Tensor] = {}
    for batch, keys, gradients in gradients_of(model, list(changes), passages, progress):
        add_moments(rows, gradients, batch.real)
        add_moments(columns, keys, batch.real)
    return {site: (Side(rows.pop(site)), Side(columns.pop(site))) for site in changes}


def _pass(
    model: LanguageModel,
    changes: Changes,
    passages: Sequence[Passage],
    patterns: dict[Site, Tensor],
    weights: Tensor | None,
    progress: Progress,
) -> tuple[Tensor, dict[Site, Tensor]]:
    """Each passage's match with the patterns, a token; and the weighted sum of the gradients.

    Without `weights`, that sum is the one whose match is the mean of theirs.
    """
    lengths = torch.tensor([len(passage.answer) for passage in passages])
    weights = 1 / (len(passages) * lengths) if weights is None else weights
    matches = torch.zeros(len(passages))
    sums = {site: torch.zeros_like(matrix(site.module(model))) for site in changes}
    for batch, keys, gradients in gradients_of(model, list(changes), passages, progress):
        for site, pattern in patterns.items():
            matches[batch.indices] += ((gradients[site] @ pattern) * keys[site]).sum((1, 2)).cpu()
        for site, total in sums.items():
            weighted = gradients[site] * weights[batch.indices, None, None].to(total)
            total.addmm_(weighted.flatten(0, 1).T, keys[site].flatten(0, 1))
    return matches / lengths, sums
