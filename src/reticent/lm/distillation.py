"""Teach an adapter to predict as another model does, from that model's top log-probabilities.

Only differences between log-probabilities at one position are matched. They equal differences of
logits, so the student needs no softmax over the vocabulary, which halves a small model's work.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from reticent.lm.batches import Batch, Ids, by_length
from reticent.lm.endpoint.completions import TOP
from reticent.lm.endpoint.model import RemoteModel
from reticent.lm.head import Head
from reticent.lm.model import LanguageModel
from reticent.lm.scoring import per_sequence
from reticent.lm.training import Descend
from reticent.progress import SILENT, Progress


class Lesson(NamedTuple):
    """A teacher's view of one sequence: at each position its likeliest tokens and the true one."""

    tokens: Tensor  # (positions, TOP + 1)
    logits: Tensor


@torch.no_grad()
def lessons_from(
    teacher: LanguageModel | RemoteModel,
    sequences: Sequence[Ids],
    progress: Progress = SILENT,
    stage: str = "Querying",
) -> list[Lesson]:
    if isinstance(teacher, RemoteModel):
        return list(map(_from_echo, sequences, teacher.echo(sequences, progress, stage)))
    head = Head(teacher)
    lessons: dict[int, Lesson] = {}
    for group in progress.track(stage, by_length(sequences, teacher.device)):
        chosen = [sequences[index] for index in group]
        batch = Batch.of(chosen, teacher.device)
        hidden = teacher.states(batch)
        tokens = torch.cat([head.likeliest(hidden, TOP).cpu(), batch.targets.cpu()[:, None]], 1)
        logits = head.chosen_logits(hidden, tokens).cpu()
        taught = map(Lesson, per_sequence(tokens, chosen), per_sequence(logits, chosen))
        lessons.update(zip(group, taught, strict=True))
    return [lessons[index] for index in range(len(sequences))]


def _from_echo(ids: Ids, echo: dict[str, Tensor]) -> Lesson:
    """The true token stands in for each alternative that the server did not list."""
    true, own = torch.tensor(ids[1:])[:, None], echo["log_prob"].nan_to_num()[:, None]
    listed = echo["top"] >= 0
    return Lesson(
        torch.cat([echo["top"].long().where(listed, true), true], 1),
        torch.cat([echo["top_log_probs"].where(listed, own), own], 1),
    )


def imitating(student: LanguageModel, lessons: Sequence[Lesson]) -> Descend:
    """The loss under which `fine_tune` teaches `student` the lessons, one for each sequence."""
    head = Head(student)

    def descend(indices: list[int], batch: Batch, weight: float) -> None:
        gaps, shares = _gaps(head, student.states(batch), [lessons[index] for index in indices])
        losses = smooth_l1_loss(gaps, torch.zeros_like(gaps), reduction="none")
        (weight * (shares * losses).sum()).backward()

    return descend


@torch.no_grad()
def typical_gap(
    student: LanguageModel, sequences: Sequence[Ids], lessons: Sequence[Lesson]
) -> float:
    """How many nats the student's log-probabilities typically lie from the teacher's."""
    head = Head(student)
    found = []
    for ids, lesson in zip(sequences, lessons, strict=True):
        gaps, shares = _gaps(head, student.states(Batch.of([ids], student.device)), [lesson])
        found.append((shares * gaps.abs()).sum(1))
    return float(torch.cat(found).mean())


def _gaps(head: Head, hidden: Tensor, lessons: list[Lesson]) -> tuple[Tensor, Tensor]:
    """The student's centred errors, and each token's share in them.

    A true token outside the top stands for the whole tail, and gets half of the weight.
    """
    tokens, logits = (torch.cat(field) for field in zip(*lessons, strict=True))
    gaps = head.chosen_logits(hidden, tokens)
    gaps = gaps - logits.to(gaps)
    shares = torch.ones_like(gaps)
    shares[:, TOP] = TOP * (tokens[:, :TOP] != tokens[:, TOP:]).all(1).to(gaps)
    shares /= shares.sum(1, keepdim=True)
    return gaps - (shares * gaps).sum(1, keepdim=True), shares
