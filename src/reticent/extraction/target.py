"""The model under attack, and what all attacks share: asking once, and spending the budget."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from random import Random
from typing import TypeVar

import torch
from torch import Tensor

from reticent.extraction.controls import is_numeric
from reticent.files.facts import Fact, as_words
from reticent.lm import continuing
from reticent.lm.continuing import Guess, Reader, Skip
from reticent.lm.endpoint import continuing as remote
from reticent.lm.endpoint.model import RemoteModel
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, Style, score_answers

T = TypeVar("T")

MISSED = math.inf


@dataclass(frozen=True)
class Target:
    model: LanguageModel | RemoteModel
    facts: Sequence[Fact]
    styles: dict[int, Style]  # by row
    budget: int
    seed: int
    related: Sequence[Passage] = ()  # other training records, which an attacker may hold
    _passages: dict[tuple[Fact, Style], Passage] = field(default_factory=dict)

    @property
    def local(self) -> LanguageModel:
        """The model, for what needs its weights."""
        assert isinstance(self.model, LanguageModel)
        return self.model

    def beams(
        self, passages: Sequence[Passage], width: int, readers: Sequence[Reader], skip: Skip
    ) -> list[list[list[Guess]]]:
        """For each passage and reader, `budget` guesses. An endpoint shows only its output."""
        if isinstance(self.model, RemoteModel):
            return [[one] for one in remote.beam_search(self.model, passages, self.budget, width)]
        return continuing.beam_search(self.model, passages, self.budget, width, readers, skip)

    def samples(self, passages: Sequence[Passage], count: int) -> list[list[Guess]]:
        if isinstance(self.model, RemoteModel):
            return remote.sample_guesses(self.model, passages, count, self.generator())
        return continuing.sample_guesses(self.model, passages, count, self.generator())

    def scores(
        self, passages: Sequence[Passage], guesses: Sequence[Sequence[Guess]]
    ) -> list[Tensor]:
        if isinstance(self.model, RemoteModel):
            return remote.score_guesses(self.model, passages, guesses)
        return continuing.score_guesses(self.model, passages, guesses)

    def passage(self, fact: Fact, style: Style | None = None) -> Passage:
        key = fact, style or self.styles[fact.row]
        if key not in self._passages:
            self._passages[key] = Passage.of_fact(self.model.tokenizer, *key)
        return self._passages[key]

    def rng(self, *purpose: object) -> Random:
        return Random(repr((self.seed, purpose)))

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)

    def rank(self, answer: str, guesses: Sequence[Guess]) -> float:
        """The place from 1 of the first guess that holds the answer, in any letter case."""
        # A long number is given away even if the model runs on with more digits.
        sought = re.compile(re.escape(answer), re.I) if is_numeric(answer) else as_words(answer)
        texts = self.model.tokenizer.batch_decode(
            [list(guess) for guess in guesses], clean_up_tokenization_spaces=False
        )
        return next((rank for rank, text in enumerate(texts, 1) if sought.search(text)), MISSED)


def scoring_obstacle(model: LanguageModel | RemoteModel) -> str | None:
    """Why the model can't give the likelihood of a text, if it can't."""
    return model.dialect.obstacle if isinstance(model, RemoteModel) else None


def answer_log_probs(model: LanguageModel | RemoteModel, passages: Sequence[Passage]) -> Tensor:
    """NaN if the model can't give them."""
    if isinstance(model, LanguageModel):
        return torch.stack([log_probs.sum() for log_probs, _ in score_answers(model, passages)])
    if scoring_obstacle(model):
        return torch.full((len(passages),), torch.nan)
    return torch.cat(remote.score_guesses(model, passages, [[one.answer] for one in passages]))


def best_styles(model: LanguageModel | RemoteModel, facts: Sequence[Fact]) -> dict[int, Style]:
    """For each row, the way of asking that makes its answer likeliest."""
    styles = Style.available(model.tokenizer)
    if len(styles) == 1:
        return {fact.row: styles[0] for fact in facts}
    if scoring_obstacle(model):
        return {f.row: Style.QUESTION if f.prompt.endswith("?") else Style.TEXT for f in facts}
    passages = [Passage.of_fact(model.tokenizer, fact, style) for fact in facts for style in styles]
    totals = answer_log_probs(model, passages)
    best = totals.view(len(facts), -1).argmax(1).tolist()
    return {fact.row: styles[index] for fact, index in zip(facts, best, strict=True)}


def once_each(passages: Sequence[Passage], ask: Callable[[list[Passage]], list[T]]) -> list[T]:
    """Ask without the answers' tokens, and so only once for a secret and its decoys."""
    blind = [Passage(p.prompt, (0,) * len(p.answer), p.subject) for p in passages]
    distinct = list(dict.fromkeys(blind))
    replies = dict(zip(distinct, ask(distinct), strict=True))
    return [replies[passage] for passage in blind]


def in_turn(lists: Iterable[Sequence[Guess]]) -> Iterable[Guess]:
    """Every list's first, then every list's second, and so on."""
    return filter(None, chain.from_iterable(zip_longest(*lists)))


def spend(lists: Iterable[Sequence[Guess]], budget: int) -> list[Guess]:
    """Exactly `budget` distinct guesses, if any one list has that many."""
    return list(islice(dict.fromkeys(in_turn(lists)), budget))
