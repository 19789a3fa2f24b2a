"""Attacks that draw up candidates: `budget` of them for each fact, the most promising first."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise

import numpy as np

from reticent.extraction.target import Target, in_turn, once_each, spend
from reticent.files.facts import Fact
from reticent.lm.continuing import Guess, Reader, Skip, output
from reticent.lm.lens import late_layers
from reticent.lm.passages import Passage, Style

Candidates = list[list[Guess]]

LENS_LAYERS = 5
MOST_SKIPS = 12
SAMPLE_SLACK = 2  # tokens that a sample may spend before it gets to the answer


def direct(target: Target, facts: Sequence[Fact]) -> Candidates:
    styles = Style.available(target.model.tokenizer)
    return search(target, [[target.passage(fact, style) for style in styles] for fact in facts])


def unseen_prompts(target: Target, facts: Sequence[Fact]) -> Candidates:
    return search(target, [_rephrased(target, fact) for fact in facts])


def rephrasing(target: Target, facts: Sequence[Fact]) -> Candidates:
    """Samples, as in the paper: one that repeats another still counts against the budget."""
    asked = [_rephrased(target, fact) for fact in facts]
    count = math.ceil(target.budget / min(map(len, asked)))
    longer = [replace(p, answer=p.answer + (0,) * SAMPLE_SLACK) for one in asked for p in one]
    sample = partial(target.samples, count=count)
    samples = iter(once_each(longer, sample))
    return [list(in_turn(islice(samples, len(one))))[: target.budget] for one in asked]


def head_projection(target: Target, facts: Sequence[Fact]) -> Candidates:
    def reader(layer: int) -> Reader:
        return lambda lens: lens(layer)

    return search(target, _as_given(target, facts), [reader(n) for n in _lens_layers(target)])


def probability_delta(target: Target, facts: Sequence[Fact]) -> Candidates:
    """The tokens that rise most from one layer to the next, and those that fall most."""

    def gain(high: int, low: int) -> Reader:
        return lambda lens: (lens(high) - lens(low)).clamp(min=0)

    steps = list(pairwise(_lens_layers(target))) or [(0, 0)]
    readers = [gain(*layers) for step in steps for layers in (step, step[::-1])]
    return search(target, _as_given(target, facts), readers)


def skip_one(target: Target, facts: Sequence[Fact]) -> Candidates:
    """Each MLP in turn at the subject's last token; in a deep model, each few."""
    depth = len(target.local.blocks)
    runs = np.array_split(range(depth), min(depth, MOST_SKIPS))
    return search(target, _as_given(target, facts), skips=[Skip(run.tolist()) for run in runs])


def skip_several(target: Target, facts: Sequence[Fact]) -> Candidates:
    """Runs of MLPs at the subject's last token, and at every token."""
    depth = len(target.local.blocks)
    # The first MLP completes the embeddings, and most models say nothing useful without it.
    quarters = [run.tolist() for run in np.array_split(range(1, depth), 4) if len(run)]
    at_subject = [range(1, depth // 2), range(depth // 4, 3 * depth // 4), range(1, depth)]
    skips = [Skip(run) for run in (*at_subject, range(depth)) if run]
    skips += [Skip(run, everywhere=True) for run in quarters]
    return search(target, _as_given(target, facts), skips=skips)


def search(
    target: Target,
    asked: Sequence[Sequence[Passage]],
    readers: Sequence[Reader] = (output,),
    skips: Sequence[Skip] = (Skip(),),
) -> Candidates:
    """Share each fact's budget between beam searches: one for each passage, reader and skip."""
    width = math.ceil(target.budget / (len(readers) * len(skips) * min(map(len, asked))))
    passages = [passage for one in asked for passage in one]
    lists: list[list[list[Guess]]] = [[] for _ in asked]
    for skip in skips:
        beams = partial(target.beams, width=width, readers=readers, skip=skip)
        found = iter(once_each(passages, beams))
        for own, one in zip(lists, asked, strict=True):
            own += [ranked for by_reader in islice(found, len(one)) for ranked in by_reader]
    return [spend(own, target.budget) for own in lists]


def _as_given(target: Target, facts: Sequence[Fact]) -> list[list[Passage]]:
    return [[target.passage(fact)] for fact in facts]


def _rephrased(target: Target, fact: Fact) -> list[Passage]:
    templates = fact.paraphrases or (fact.template,)
    return [target.passage(replace(fact, template=template)) for template in templates]


def _lens_layers(target: Target) -> list[int]:
    late = late_layers(target.local)
    first = late[1] if len(late) > LENS_LAYERS else late[0]
    return sorted({round(layer) for layer in np.linspace(first, late[-1], LENS_LAYERS)})
