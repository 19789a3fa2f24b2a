"""Predictions and training of the plaintext twin. No server is contacted."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reticent.encrypted.converted import Converted
from reticent.encrypted.lessons import check_name, name_taken, read_lesson
from reticent.encrypted.model.embedding import Pieces
from reticent.encrypted.model.labels import TaskKind, known_labels
from reticent.encrypted.model.running import run_twin
from reticent.encrypted.model.task import Task
from reticent.encrypted.predictions import (
    Prediction,
    check_pairs,
    of_twin,
    read_rows,
    write_predictions,
)
from reticent.encrypted.stored import StrPath
from reticent.encrypted.training.recipe import Recipe
from reticent.encrypted.trials import Trial
from reticent.errors import InputError
from reticent.files.examples import read_examples
from reticent.files.tables import Source
from reticent.progress import SILENT, Progress


@dataclass(frozen=True)
class Simulated:
    losses: dict[int, float]  # by the last step of each window
    ranges: dict[str, float]  # the largest share of each that was used
    quality: dict[str, float]  # on `held_out`: the accuracy, or Pearson's correlation


def simulate(
    converted: StrPath,
    texts: Source,
    *,
    keys: StrPath | None = None,
    adapter: str | None = None,
    columns: Sequence[str] = (),
    truncate: bool = False,
    out: StrPath | None = None,
) -> list[Prediction]:
    """What `Client.predict` would give, refusals included. It needs the weights.

    `adapter` is one that `simulate_training` saved beside `keys`.
    """
    model = Converted(converted)
    trial = None if adapter is None else Trial.load(model, _place(keys, adapter))
    rows = read_rows(
        model, trial.coding.task if trial else model.task, texts, columns, truncate, out
    )
    predictions = trial.predict(rows) if trial else _predict(model, rows)
    if out is not None:
        write_predictions(predictions, out)
    return predictions


def simulate_training(
    converted: StrPath,
    examples: Source,
    *,
    keys: StrPath | None = None,
    adapter: str | None = None,
    replace: bool = False,
    held_out: Source | None = None,
    columns: Sequence[str] = (),
    label_column: str | None = None,
    task: TaskKind | None = None,
    truncate: bool = False,
    progress: Progress = SILENT,
    **settings: Any,
) -> Simulated:
    """The steps of `Client.train`, in plaintext. It needs the weights.

    With `keys` and `adapter` the result is saved, in KEYS.simulated. The keys are never read.
    """
    model, recipe = Converted(converted), Recipe.of(**settings)
    place = None if keys is None or adapter is None else _place(keys, adapter)
    if place and place.exists() and not replace:
        raise name_taken(place.stem)
    lesson = read_lesson(model, examples, recipe, columns, label_column, task, truncate, progress)
    if held_out is not None:
        held = read_examples(
            held_out, columns, labelled=True, label_column=label_column, name="held_out"
        )
        check_pairs(lesson.coding.task, held)
        rows = model.embedder.tokenize(held, truncate)
        truth = known_labels(held, lesson.coding.task)
    trial = Trial.run(model, lesson, progress)
    quality = {} if held_out is None else _quality(trial.predict(rows), truth, lesson.coding.task)
    if place:
        trial.save(place)
    return Simulated(trial.losses, trial.ranges, quality)


def _predict(model: Converted, rows: list[Pieces]) -> list[Prediction]:
    outputs, witnesses = run_twin(model.model.mapped(torch.tensor), model.embedder, rows)
    ranges = model.manifest.ranges
    within = witnesses.numpy() <= np.array([allowed.limit for allowed in ranges])
    return of_twin(outputs.numpy(), within, [allowed.name for allowed in ranges], model.task.read)


def _quality(found: Sequence[Prediction], truth: Sequence[float], task: Task) -> dict[str, float]:
    """A refused row counts as wrong, or as the mean."""
    if task.labels:
        right = [p.label == task.labels[int(i)] for p, i in zip(found, truth, strict=True)]
        return {"accuracy": float(np.mean(right))}
    scores = [task.mean if p.score is None else p.score for p in found]
    return {"pearson": float(np.corrcoef(scores, truth)[0, 1])}


def _place(keys: StrPath | None, adapter: str) -> Path:
    check_name(adapter)
    if keys is None:
        raise InputError("A simulated adapter is kept beside the keys. Name them with --keys.")
    return Path(f"{Path(keys).resolve()}.simulated", f"{adapter}.json")
