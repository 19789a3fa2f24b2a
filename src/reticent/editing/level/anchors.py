"""Predictions that must not move, remembered as their likeliest tokens."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from reticent.editing.level.loss import root_of_sums
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, PassageBatch

LIKELIEST = 32


class Anchors:
    """The unedited model's predictions for the answers of some passages.

    Comparing them on the likeliest tokens alone spares the head, half of a small model's work.
    """

    @torch.no_grad()
    def __init__(self, model: LanguageModel, passages: Sequence[Passage]) -> None:
        self.model, self.passages = model, passages
        self.tokens: dict[int, Tensor] = {}
        self.log_probs: dict[int, Tensor] = {}
        self.queue: list[int] = []
        for batch in PassageBatch.split(passages, model.device):
            hidden = model.hidden(input_ids=batch.inputs)[batch.answering]
            tokens = torch.cat(
                [model.logits(part).topk(LIKELIEST).indices for part in hidden.split(256)]
            )
            sizes = batch.answering.sum(1).tolist()
            self.tokens.update(zip(batch.indices, tokens.split(sizes), strict=True))
            log_probs = self._among(hidden, tokens).split(sizes)
            self.log_probs.update(zip(batch.indices, log_probs, strict=True))

    def next(self, tokens: int, rng: Random) -> list[int]:
        """The places of the next passages in a random order, about `tokens` in all."""
        chosen: dict[int, None] = {}
        while tokens > 0 and len(chosen) < len(self.passages):
            self.queue = self.queue or rng.sample(range(len(self.passages)), len(self.passages))
            index = self.queue.pop()
            tokens -= len(self.passages[index].ids) * (index not in chosen)
            chosen[index] = None
        return list(chosen)

    def drifts(self, batch: PassageBatch, indices: Sequence[int]) -> Tensor:
        """For each row, `sqrt(2 KL)`: about how many nats its predictions have moved."""
        hidden = self.model.hidden(input_ids=batch.inputs)[batch.answering]
        now = self._among(hidden, torch.cat([self.tokens[index] for index in indices]))
        then = torch.cat([self.log_probs[index] for index in indices])
        divergences = kl_div(now, then, reduction="none", log_target=True).sum(1).relu()
        return root_of_sums(2 * divergences, batch.answering.nonzero()[:, 0], len(indices))

    def _among(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        head = self.model.head
        logits = torch.einsum("nd,nkd->nk", hidden.float(), head.weight[tokens].float())
        if head.bias is not None:
            logits = logits + head.bias[tokens]
        return self.model.capped(logits).log_softmax(1)
