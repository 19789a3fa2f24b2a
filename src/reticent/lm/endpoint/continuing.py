"""The searches of `lm.continuing`, through an endpoint."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from reticent.lm.continuing import Guess
from reticent.lm.endpoint.model import RemoteModel
from reticent.lm.passages import Passage
from reticent.lm.seeding import generator_for


def beam_search(
    model: RemoteModel, passages: Sequence[Passage], count: int, width: int
) -> list[list[Guess]]:
    """Up to `count` guesses for each passage, the best first. A beam costs a query a token.

    Where the server gives only text, they are the greedy continuation and then samples.
    """
    if not model.dialect.top:
        greedy = model.write([p.prompt for p in passages], [len(p.answer) for p in passages], None)
        samples = sample_guesses(model, passages, count - 1, generator_for("beams"))
        return [[tuple(first), *rest] for first, rest in zip(greedy, samples, strict=True)]
    beams: list[dict[Guess, float]] = [{(): 0.0} for _ in passages]
    for step in range(1, max((len(passage.answer) for passage in passages), default=0) + 1):
        going = [index for index, passage in enumerate(passages) if step <= len(passage.answer)]
        prompts = [passages[index].prompt + guess for index in going for guess in beams[index]]
        replies = iter(model.next_tokens(prompts))
        for index in going:
            grown: Counter[Guess] = Counter()
            for guess, total in beams[index].items():
                top = next(replies)
                longer = ((*guess, token) for token in top["ids"].tolist())
                grown.update(dict(zip(longer, (total + top["log_probs"]).tolist(), strict=True)))
            last = step == len(passages[index].answer)
            beams[index] = dict(grown.most_common(count if last else width))
    return [list(found) for found in beams]


def sample_guesses(
    model: RemoteModel, passages: Sequence[Passage], count: int, generator: torch.Generator
) -> list[list[Guess]]:
    """For each passage, those of `count` samples that are not empty."""
    asked = [passage for passage in passages for _ in range(count)]
    written = iter(
        model.write([p.prompt for p in asked], [len(p.answer) for p in asked], generator)
    )
    return [[tuple(ids) for ids in islice(written, count) if ids] for _ in passages]


def score_guesses(
    model: RemoteModel, passages: Sequence[Passage], guesses: Sequence[Sequence[Guess]]
) -> list[Tensor]:
    """The log-probability of each of `guesses[i]` after the prompt of `passages[i]`."""
    pairs = list(zip(passages, guesses, strict=True))
    echoes = iter(model.echo([passage.prompt + guess for passage, own in pairs for guess in own]))
    return [
        torch.tensor([float(next(echoes)["log_prob"][-len(guess) :].nansum()) for guess in own])
        for _, own in pairs
    ]
