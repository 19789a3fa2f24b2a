"""What an edit cost: how well the model predicts other things, before and after."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reticent.extraction.phrases import Phrases
from reticent.files.facts import Fact
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, score_answers

Scores = list[tuple[Tensor, Tensor]]  # as `score_answers` gives them
SURE = math.log(0.5)


@dataclass(frozen=True)
class Damage:
    """Of one set of passages. Pairs hold the figure before the edit and after it."""

    passages: int
    accuracy: tuple[float, float]  # the share of tokens that are the model's first choice
    perplexity: tuple[float, float]
    intact: float | None  # the share of passages that lost no token that the model was sure of

    @classmethod
    def between(cls, before: Scores, after: Scores) -> "Damage":
        def mean(scores: Scores, column: int) -> float:
            return float(torch.cat([one[column] for one in scores]).float().mean())

        kept = [
            bool(top[log_probs > SURE].all())
            for (log_probs, _), (_, top) in zip(before, after, strict=True)
            if (log_probs > SURE).any()
        ]
        return cls(
            len(before),
            (mean(before, 1), mean(after, 1)),
            (math.exp(-mean(before, 0)), math.exp(-mean(after, 0))),
            sum(kept) / len(kept) if kept else None,
        )


def neighbours_given(model: LanguageModel, facts: Sequence[Fact]) -> list[Passage]:
    """The neighbours that the file of facts names, but for those that are to be erased too."""
    subjects = Phrases(fact.subject for fact in facts)
    return [
        Passage.of_fact(model.tokenizer, fact.about(prompt))
        for fact in facts
        for prompt in fact.neighbours
        if not any(facts[place].subject in prompt for place in subjects.within(prompt))
    ]


def score_sets(model: LanguageModel, sets: dict[str, list[Passage]]) -> dict[str, Scores]:
    return {name: score_answers(model, passages) for name, passages in sets.items() if passages}
