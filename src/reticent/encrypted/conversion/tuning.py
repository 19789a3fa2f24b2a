"""Fine-tuning the whole converted model on the owner's labelled texts."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from reticent.encrypted.conversion.optimising import optimise, relative_rates
from reticent.encrypted.conversion.practice import Practice
from reticent.encrypted.model.circuit import forward
from reticent.encrypted.model.embedding import Embedder, Framed, Pieces, length
from reticent.encrypted.model.running import tensors
from reticent.encrypted.model.task import Task
from reticent.encrypted.model.twin import TrainingTwin
from reticent.encrypted.model.weights import Affine, Transformer
from reticent.progress import Progress

BATCH = 32
_RATE, _HEAD_RATE = 0.003, 0.002
_SORTED_TOGETHER = 8  # batches
_PRACTICE_EVERY = 4  # steps, so that texts unlike the labelled ones stay in range too


def fine_tune(
    model: Transformer,
    task: Task,
    rows: Sequence[Pieces],
    targets: Tensor,
    embedder: Embedder,
    practice: Practice,
    seed: int,
    progress: Progress,
) -> Transformer:
    """With a new head, for three epochs, within 400 to 3,000 steps."""
    model = replace(model, head=None).mapped(torch.clone)
    head = new_head(task, model.width)
    rates = [*relative_rates(model.arrays().values(), _RATE), *((w, _HEAD_RATE) for w in head)]
    model = replace(model, head=head)
    batches, others = enumerate(shuffled(rows, seed)), practice.batches()

    def run(framed: Framed) -> tuple[Tensor, Tensor]:
        x, mask = tensors(embedder, framed)
        twin = TrainingTwin(mask)
        return forward(twin, model, x)[:, 0], twin.penalty()

    def loss() -> Tensor:
        step, chosen = next(batches)
        outputs, penalty = run(embedder.frame([rows[i] for i in chosen]))
        if step % _PRACTICE_EVERY == 0:
            penalty = penalty + run(next(others))[1]
        return task_loss(outputs, targets[chosen]) + penalty

    optimise(rates, loss, min(max(3 * len(rows) // BATCH, 400), 3000), "Fine-tuning", progress)
    return model


def new_head(task: Task, width: int) -> Affine:
    return Affine(torch.zeros(task.outputs, width), torch.zeros(task.outputs))


def task_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        return mse_loss(outputs[:, 0], targets)
    return cross_entropy(outputs, targets)


def shuffled(rows: Sequence[Pieces], seed: int, size: int = BATCH) -> Iterator[list[int]]:
    """Batches of indices without end, each of rows that are similar in length."""
    rng, span = random.Random(seed), size * _SORTED_TOGETHER
    while True:
        order = rng.sample(range(len(rows)), len(rows))
        for start in range(0, len(order), span):
            near = sorted(order[start : start + span], key=lambda i: length(rows[i]))
            batches = [near[i : i + size] for i in range(0, len(near), size)]
            yield from rng.sample(batches, len(batches))
