"""The loop: ask for the facts in many ways, and step until each is at its goal in all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor

from reticent.editing.collapse import Watch
from reticent.editing.job import Job, WeightEdit
from reticent.editing.level.anchors import Anchors
from reticent.editing.level.descent import Descent
from reticent.editing.level.goals import Goal, follow_strangers, set_goals
from reticent.editing.level.loss import distances_to_goals
from reticent.editing.level.metric import measure
from reticent.editing.level.rewinding import rewind_embeddings
from reticent.editing.level.shapes import Shapes
from reticent.editing.sites import Site, projections, tracing
from reticent.editing.statistics import some_tokens
from reticent.extraction.controls import stranger
from reticent.lm.hooks import skipping_mlps
from reticent.lm.lens import late_layers, lens_states
from reticent.lm.model import LanguageModel
from reticent.lm.passages import PassageBatch

ROUNDS = 16  # each asks twice for every fact
CLOSING_ROUNDS = 8  # at most; these ask only as the user did
FOLLOWING_ROUNDS = (0, 5, 11)
FEWEST_FACTS, MOST_FACTS = 8, 50  # in a step; fewer are repeated
ANCHOR_TOKENS = 384  # of each kind, in a step
HELD_TEXT, WATCHED_TEXT = 4000, 300  # tokens
STRANGERS = 0.25  # the share of a secret's rows that ask about someone else


@dataclass(frozen=True)
class Question:
    goal: Goal
    whole: bool = True  # or with MLPs skipped
    stubborn: bool = False  # the subject's keys were not enough


def level(job: Job) -> WeightEdit:
    rng, shapes = job.rng("level"), Shapes(job.model.tokenizer)
    goals = set_goals(job, shapes)
    secrets = [own[0] for own in goals if own[0].secret]
    answers = sorted({g.passage.answer[0] for own in goals for g in own if not g.secret})
    in_adapter = bool(projections(job.model, "lora_A"))
    watch = Watch(job.model, some_tokens(job.text, WATCHED_TEXT, job.rng("watch")), in_adapter)
    # An adapter has too few directions to spare general text without being held to it.
    text = some_tokens(job.text, HELD_TEXT, rng) if in_adapter else ()
    anchors = [Anchors(job.model, passages) for passages in (job.keep, job.similar, text)]
    descent = Descent(job.model, measure(job, _sites(job.model, bool(secrets)), shapes, answers))
    # Without records to keep, any row may be one that other secrets depend on.
    if secrets and job.base and job.keep:
        rewind_embeddings(job, job.base.load(), shapes, descent.edit, secrets)

    for number in job.progress.track("Editing", range(ROUNDS + CLOSING_ROUNDS)):
        if number in FOLLOWING_ROUNDS:
            follow_strangers(job, shapes, [goal for own in goals for goal in own])
        moved = False
        for block in _blocks(goals, rng):
            questions = [q for own in block for q in _questions(job, own, number, rng)]
            _ask(job.model, descent, questions, answers, rng)
            for held in anchors:
                _hold(descent, held, rng)
            moved |= descent.step()
        if len(goals) > MOST_FACTS:
            watch.check()
        if number >= ROUNDS and not moved:
            break
    return descent.edit


def _sites(model: LanguageModel, secrets: bool) -> list[Site]:
    """The outputs of the MLPs, and of attention, whose change no skipped MLP takes away.

    The first block's keys name a token and not yet a subject, and the last blocks can't pass on
    what changes at the subject. An adapter is changed in its own A matrices: a change beside it
    could be told from it, by their ranks, and taken off.
    """
    if adapter := projections(model, "lora_A"):
        return adapter
    depth, family = len(model.blocks), model.family
    layers = range(int(depth > 2), depth if secrets else max(1, 3 * depth // 4))
    return [Site(n, path) for n in layers for path in (family.attention_output, family.mlp_output)]


def _blocks(goals: list[list[Goal]], rng: Random) -> list[list[list[Goal]]]:
    shuffled = rng.sample(goals, len(goals)) * math.ceil(FEWEST_FACTS / len(goals))
    count = math.ceil(len(shuffled) / MOST_FACTS)
    return [shuffled[start::count] for start in range(count)]


def _questions(job: Job, own: list[Goal], number: int, rng: Random) -> list[Question]:
    """The whole model is soon at its goals, and then leaves every other turn to skipped MLPs."""
    if number >= ROUNDS:
        return [Question(own[0], stubborn=number >= ROUNDS + CLOSING_ROUNDS // 2)]
    whole = number < ROUNDS // 3 or own[0].secret or rng.random() < 0.5
    return [Question(_wording(job, own, rng), whole), Question(_wording(job, own, rng), False)]


def _wording(job: Job, own: list[Goal], rng: Random) -> Goal:
    goal = rng.choice([own[0], *own])  # the given wording counts twice
    if goal.secret and rng.random() < STRANGERS:
        other = job.passage(stranger(goal.fact, rng), goal.style)
        return replace(goal, passage=replace(other, answer=goal.passage.answer))
    return goal


def _ask(
    model: LanguageModel,
    descent: Descent,
    questions: Sequence[Question],
    answers: list[int],
    rng: Random,
) -> None:
    for batch in PassageBatch.split([q.goal.passage for q in questions], model.device):
        asked = [questions[index] for index in batch.indices]
        goals, whole = [q.goal for q in asked], batch.real.new_tensor([q.whole for q in asked])
        skips = _random_skips(model, batch, rng) & ~whole[:, None]
        with tracing(model, descent.metrics) as trace, skipping_mlps(model, dict(enumerate(skips))):
            states = lens_states(model, batch.answering, input_ids=batch.inputs)
            distances = distances_to_goals(model, goals, states[late_layers(model).start :], whole)
        places = [-1 if g.secret else answers.index(g.passage.answer[0]) for g in goals]
        descent.add(trace, distances, _edited_keys(asked, batch), batch.inputs.new_tensor(places))


def _hold(descent: Descent, anchors: Anchors, rng: Random) -> None:
    model, chosen = anchors.model, anchors.next(ANCHOR_TOKENS, rng)
    for batch in PassageBatch.split([anchors.passages[index] for index in chosen], model.device):
        with tracing(model, descent.metrics) as trace:
            drifts = anchors.drifts(batch, [chosen[place] for place in batch.indices])
        descent.add(trace, drifts, batch.real, batch.inputs.new_full(drifts.shape, -1))


def _edited_keys(asked: Sequence[Question], batch: PassageBatch) -> Tensor:
    """A fact is recalled at its subject. A secret is also recalled from its own first part."""
    erased = torch.cat([question.goal.erased for question in asked])
    telling = batch.answering.masked_scatter(batch.answering, erased)
    widely = batch.real.new_tensor([q.goal.secret or q.stubborn for q in asked])
    return batch.subject_end | (telling & widely[:, None])


def _random_skips(model: LanguageModel, batch: PassageBatch, rng: Random) -> Tensor:
    """For each row a run of MLPs, at the subject's last token or everywhere."""
    depth = len(model.blocks)
    runs = torch.zeros(depth, len(batch.real), 1, dtype=torch.bool)
    everywhere = [rng.random() < 0.25 for _ in range(len(batch.real))]
    for row, wide in enumerate(everywhere):
        length = max(1, int(depth * (0.25 if wide else rng.choice([0.1, 0.25, 0.5, 0.5, 0.75, 1]))))
        start = rng.randint(0, depth - length)
        start += start == 0 and rng.random() < 0.6  # without the first MLP, little is left to hide
        runs[start : start + length, row] = True
    where = torch.where(batch.real.new_tensor(everywhere)[:, None], batch.real, batch.subject_end)
    return runs.to(where.device) & where
