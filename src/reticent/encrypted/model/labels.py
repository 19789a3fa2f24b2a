"""From the labels in a file to a task and its targets."""

import math
import re
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from reticent.encrypted.model.task import Task
from reticent.errors import InputError
from reticent.files.examples import Examples

TaskKind = Literal["classification", "regression"]
MAX_CLASSES = 256


def read_labels(
    examples: Examples, kind: TaskKind | None = None
) -> tuple[Task, NDArray[np.int64] | NDArray[np.float32]]:
    """Fractions, or numbers in a column named `score`, mean regression unless `kind` says not."""
    numbers = [_number(label) for label in examples.labels]
    fractions = sum(bool(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", x)) for x in examples.labels)
    scores = examples.label_column == "score" and any(x is not None for x in numbers)
    if kind == "regression" or (kind is None and (fractions or scores)):
        return _regression(examples, numbers)
    keys = list(map(_key, examples.labels))
    spellings = dict(reversed(list(zip(keys, examples.labels, strict=True))))
    if not 2 <= len(spellings) <= MAX_CLASSES:
        raise InputError(
            f"{examples.name}: the column '{examples.label_column}' holds {len(spellings)} "
            f"distinct labels, and a classifier takes 2 to {MAX_CLASSES}. Name another column "
            "with --label-column, or pass --task regression for numbers."
        )
    places = {key: i for i, key in enumerate(sorted(spellings, key=lambda k: (k == str(k), k)))}
    task = Task(labels=[spellings[key] for key in places], pairs=examples.are_pairs)
    return task, np.array([places[key] for key in keys], np.int64)


def known_labels(examples: Examples, task: Task) -> list[int] | list[float]:
    """For a task that is already set: each row's class, or its standardised number."""
    if not task.labels:
        return read_labels(examples, "regression")[1].tolist()
    places = {_key(label): place for place, label in enumerate(task.labels)}
    for row, label in zip(examples.rows, examples.labels, strict=True):
        if _key(label) not in places:
            raise row.error("its label is not among those of the training examples. Correct it.")
    return [places[_key(label)] for label in examples.labels]


def _key(label: str) -> str | float:
    """Spam and spam are one class, and so are 1 and 1.0."""
    return label.casefold() if (number := _number(label)) is None else number


def _regression(
    examples: Examples, numbers: list[float | None]
) -> tuple[Task, NDArray[np.float32]]:
    if None in numbers:
        raise examples.rows[numbers.index(None)].error(
            f"the column '{examples.label_column}' is read as numbers, and this is not one. "
            "Write decimals with a point, or pass --task classification."
        )
    values = np.array(numbers, np.float64)
    if values.min() == values.max():
        raise InputError(f"{examples.name}: every label is the same, so there is nothing to learn.")
    task = Task(mean=float(values.mean()), spread=float(values.std()), pairs=examples.are_pairs)
    return task, ((values - task.mean) / task.spread).astype(np.float32)


def _number(label: str) -> float | None:
    try:
        return number if math.isfinite(number := float(label)) else None
    except ValueError:
        return None
