"""Telling when an edit has broken the model, by its perplexity on general text."""

from collections.abc import Sequence

import torch

from reticent.errors import InputError
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, score_answers

# It is broken if that goes from p to over `2 p + 10`. An overfitted model's own samples have p near
# 2, and rightly grow less likely with the facts gone.
FACTOR, MARGIN = 2, 10
RUNAWAY = 10  # times that limit: from there, no later step brings it back


def refuse_collapse(before: float, after: float, in_adapter: bool, slack: float = 1) -> None:
    if after <= slack * (FACTOR * before + MARGIN):
        return
    merging = " An adapter has little room for facts that its base knows: merge it first for those."
    raise InputError(
        f"The edit broke the model: perplexity on general text went from {before:.3g} to "
        f"{after:.3g}. Nothing was saved. Erase less, or give general text with --text. Of the "
        f"methods, the default does the least harm.{merging * in_adapter}"
    )


class Watch:
    """Ends a long edit as soon as it runs away."""

    def __init__(self, model: LanguageModel, text: Sequence[Passage], in_adapter: bool) -> None:
        self._model, self._text, self._in_adapter = model, text, in_adapter
        self._before = self._perplexity()

    def check(self) -> None:
        refuse_collapse(self._before, self._perplexity(), self._in_adapter, RUNAWAY)

    def _perplexity(self) -> float:
        scores = score_answers(self._model, self._text)
        return float(torch.cat([log_probs for log_probs, _ in scores]).mean().neg().exp())
