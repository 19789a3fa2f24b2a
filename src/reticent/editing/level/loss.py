"""How far the answers are from their goals."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reticent.editing.level.goals import Goal
from reticent.lm.model import LanguageModel

LENS = 0.3  # the weight of the late layers together, against 1 for the output
DIGIT_LIKELIHOOD = 0.5  # the weight of a digit's log-probability, against 1 for its level
SLACK = 1.0  # nats that a word may fall too far


def distances_to_goals(
    model: LanguageModel, goals: Sequence[Goal], states: Tensor, whole: Tensor
) -> Tensor:
    """In nats, for each goal. `states` is the late layers' lens states at the answers' tokens.

    An answer that is too unlikely is as easy to spot, so it is also pulled up; but only in the rows
    that the `whole` model ran, since skipping MLPs scatters every level.
    """
    rows = torch.cat([torch.full_like(g.erased, n, dtype=torch.long) for n, g in enumerate(goals)])
    numbers, words = torch.cat([g.numbers for g in goals]), torch.cat([g.words for g in goals])
    directions = torch.cat([goal.directions for goal in goals])
    excess = (states * directions).sum(2) - torch.cat([goal.levels for goal in goals], 1)
    costs = torch.where(numbers & whole[rows], excess, excess.relu()).square()
    total = costs[-1] + LENS * costs.mean(0)

    tokens = torch.tensor([t for goal in goals for t in goal.passage.answer], device=words.device)
    scored = words | (numbers & whole[rows])
    log_probs = (
        model.logits(states[-1, scored]).log_softmax(1).gather(1, tokens[scored, None])[:, 0]
    )
    over = log_probs - torch.cat([goal.log_probs for goal in goals])[scored]
    under = (-torch.maximum(over, excess[-1, scored]) - SLACK).relu() * whole[rows[scored]]
    gaps = torch.where(
        words[scored], over.relu().square() + under.square() / 4, DIGIT_LIKELIHOOD * over.square()
    )
    total = total.index_add(0, scored.nonzero()[:, 0], gaps)

    weights = torch.cat([goal.erased / (goal.erased.sum() if goal.secret else 1) for goal in goals])
    return root_of_sums(weights * total, rows, len(goals))


def root_of_sums(squares: Tensor, rows: Tensor, count: int) -> Tensor:
    """For each row. The small term keeps the root's gradient finite at zero."""
    return squares.new_full((count,), 1e-9).index_add(0, rows, squares).sqrt()
