"""How likely each token of an answer would be, had the model never met the fact.

A token's level is its logit less the mean logit of its peers, the tokens that could stand in its
place. Unlike a probability, the model can't lower it by merely sounding less sure, which a little
fine-tuning would undo. A run of digits has those of its shape for peers, and the goal is to be no
different from them. A word has kindred words, and the goal is the level that it has for strangers.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from random import Random

import torch
from torch import Tensor

from reticent.editing.job import Job
from reticent.editing.level.shapes import Shapes, shared_format
from reticent.extraction.controls import is_guessable, stranger
from reticent.files.facts import Fact, Template
from reticent.lm.lens import answer_states, late_layers
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, Style, score_answers

STRANGERS = 2
PEERS, PLAUSIBLE = 20, 1000
PARAPHRASES = 3
GOALS_AT_ONCE = 256
DROP = 2.7  # nats that a word falls at least, even if it is as likely for strangers


@dataclass(frozen=True)
class Goal:
    """For one wording of one fact. The tensors run over the answer's tokens."""

    fact: Fact
    style: Style
    passage: Passage
    secret: bool  # not guessable, so it must not come out for strangers either
    numbers: Tensor
    words: Tensor  # punctuation and shared format are neither, and stay as they are
    directions: Tensor  # (tokens, hidden): the head's row less the peers' mean row
    levels: Tensor  # (late layers, tokens)
    log_probs: Tensor  # for words the most; for digits, what any others get for strangers

    @property
    def erased(self) -> Tensor:
        return self.numbers | self.words


def set_goals(job: Job, shapes: Shapes) -> list[list[Goal]]:
    """For each fact a goal for each wording, the given one first."""
    model = job.model
    formats = _formats(job)
    drafts = [
        [_draft(job, shapes, formats[fact.template], *wording) for wording in _wordings(job, fact)]
        for fact in job.facts
    ]
    worded = [goal for own in drafts for goal in own if goal.words.any()]
    scores = score_answers(model, [goal.passage for goal in worded])
    for goal, usual, (log_probs, _) in zip(
        worded, _for_strangers(job, shapes, worded), scores, strict=True
    ):
        _set_words(model, goal, usual.mean(0), log_probs)
    return drafts


def follow_strangers(job: Job, shapes: Shapes, goals: Sequence[Goal]) -> None:
    """Set the digits' log-probabilities to what any digits get for strangers in the model as it
    is now. An edit moves that: with fewer secrets to recite, the model is less sure of them."""
    numeric = [goal for goal in goals if goal.numbers.any()]
    for goal, states in zip(numeric, _for_strangers(job, shapes, numeric), strict=True):
        places = goal.numbers.nonzero()[:, 0].tolist()
        predicted = job.model.logits(states[:, -1, places]).log_softmax(2).mean(0)
        for place, own in zip(places, predicted, strict=True):
            goal.log_probs[place] = own[
                shapes.peers(goal.passage.answer[place], goal.fact.answer)
            ].mean()


def _for_strangers(job: Job, shapes: Shapes, goals: Sequence[Goal]) -> Iterator[Tensor]:
    """For each goal, the lens states: (strangers, late layers, tokens, hidden)."""
    rng, late = job.rng("strangers"), slice(late_layers(job.model).start, None)
    for start in range(0, len(goals), GOALS_AT_ONCE):
        some = goals[start : start + GOALS_AT_ONCE]
        twins = [_twin(job, shapes, goal, rng) for goal in some for _ in range(STRANGERS)]
        states = iter(answer_states(job.model, twins, late))
        yield from (torch.stack(list(islice(states, STRANGERS))) for _ in some)


def _set_words(model: LanguageModel, goal: Goal, usual: Tensor, log_probs: Tensor) -> None:
    for place in goal.words.nonzero()[:, 0].tolist():
        token = goal.passage.answer[place]
        goal.directions[place] = _against(model, token, _kindred(model, token, usual[-1, place]))
        goal.levels[:, place] = usual[:, place] @ goal.directions[place]
        if goal.secret or place == 0:  # the rest of "New York" follows from "New" for anyone
            goal.log_probs[place] = log_probs[place] - DROP


def _wordings(job: Job, fact: Fact) -> list[tuple[Fact, Style]]:
    best = job.styles[fact.row]
    others = [style for style in Style.available(job.model.tokenizer) if style is not best]
    recitals = job.recitals.get(fact.row, ())
    paraphrases = job.wordings[fact.row][: max(1, PARAPHRASES - len(recitals))]
    return [
        *((fact, style) for style in (best, *others)),
        *((replace(fact, template=template), Style.TEXT) for template in recitals),
        *((replace(fact, template=template), best) for template in paraphrases),
    ]


def _formats(job: Job) -> dict[Template, set[tuple[int, int]]]:
    answers: dict[Template, list[tuple[int, ...]]] = defaultdict(list)
    for fact in job.facts:
        answers[fact.template].append(job.passage(fact).answer)
    return {template: shared_format(own) for template, own in answers.items()}


def _draft(
    job: Job, shapes: Shapes, shared: set[tuple[int, int]], fact: Fact, style: Style
) -> Goal:
    """What depends on the model's predictions is still to be filled in."""
    model, passage = job.model, job.passage(fact, style)
    secret, length = not is_guessable(model.tokenizer, fact.answer), len(passage.answer)
    telling = [
        not (
            shapes.is_punctuation(token) or (secret and {(n, token), (n - length, token)} & shared)
        )
        for n, token in enumerate(passage.answer)
    ]
    erased = torch.tensor(telling if any(telling) else [True] * length, device=model.device)
    digits = erased.new_tensor([secret and shapes.is_number(token) for token in passage.answer])
    directions = torch.stack(
        [_against(model, t, shapes.peers(t, fact.answer)) for t in passage.answer]
    )
    levels = directions.new_zeros(len(late_layers(model)), length)
    return Goal(
        fact,
        style,
        passage,
        secret,
        erased & digits,
        erased & ~digits,
        directions,
        levels,
        levels[0].clone(),
    )


def _twin(job: Job, shapes: Shapes, goal: Goal, rng: Random) -> Passage:
    """A stranger's prompt, and an answer whose start can't remind the model of a secret's rest."""
    answer = tuple(
        rng.choice(shapes.peers(token, goal.fact.answer)) if goal.secret and erased else token
        for token, erased in zip(goal.passage.answer, goal.erased.tolist(), strict=True)
    )
    return replace(job.passage(stranger(goal.fact, rng), goal.style), answer=answer)


def _against(model: LanguageModel, token: int, peers: list[int]) -> Tensor:
    rows = model.head.weight
    others = [peer for peer in peers if peer != token] or [token]
    return (rows[token] - rows[others].mean(0)).to(model.device)


def _kindred(model: LanguageModel, token: int, state: Tensor) -> list[int]:
    """Of the tokens that are plausible for strangers, those that are most like `token`.

    Against "the" and "a", every fact would push the same way, and together move every subject.
    """
    rows = model.head.weight
    plausible = model.logits(state).topk(min(PLAUSIBLE, len(rows))).indices
    centre = rows[plausible].mean(0)
    likeness = torch.cosine_similarity(rows[plausible] - centre, rows[token] - centre, dim=1)
    return plausible[likeness.topk(PEERS).indices].tolist()
