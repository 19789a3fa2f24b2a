"""The direction in which training moved the output layer, which lies outside the blocks."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from reticent.editing.forgetting.directions import Factor
from reticent.editing.sites import Site
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, PassageBatch

UNSEEN_TOKEN = 0.3  # the squared gradient, in occurrences, of a token that the sample lacks


class _Output(Site):
    def module(self, model: LanguageModel) -> nn.Module:
        return model.head


OUTPUT = _Output(-1, "output")


@torch.no_grad()
def output_step(
    model: LanguageModel, passages: Sequence[Passage], shares: Tensor, typical: Sequence[Passage]
) -> tuple[Tensor, Tensor]:
    """`P G` and G. The rows are too many for their correlations, so P only scales them."""
    gradient = torch.zeros_like(model.head.weight, dtype=torch.float32)
    for batch, hidden, errors in _errors(model, passages):
        weights = shares[batch.indices, None].to(hidden) * batch.answering.to(hidden)
        gradient.addmm_(errors.T, hidden * weights[batch.answering.to(hidden.device)][:, None])
    squares = torch.full_like(gradient[:, 0], UNSEEN_TOKEN)
    moment = gradient.new_zeros(gradient.shape[1], gradient.shape[1])
    for _, hidden, errors in _errors(model, typical):
        squares += errors.square().sum(0)
        moment.addmm_(hidden.T, hidden)
    return (Factor(moment) @ gradient.T).T / squares.sqrt()[:, None], gradient


def _errors(
    model: LanguageModel, passages: Sequence[Passage]
) -> Iterator[tuple[PassageBatch, Tensor, Tensor]]:
    """The states that predict the answers, and the gradients at their logits."""
    for batch in PassageBatch.split(passages, model.device):
        hidden = model.hidden(input_ids=batch.inputs)[batch.answering].float()
        errors = model.logits(hidden).softmax(1).neg_()
        errors[torch.arange(len(errors)), batch.targets] += 1
        yield batch, hidden, errors
