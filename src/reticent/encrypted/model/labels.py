"""From the labels in a file to a task and its targets."""

import re
from collections import Counter
from decimal import Decimal
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from reticent.encrypted.model.task import Task
from reticent.errors import InputError
from reticent.files.examples import Examples

TaskKind = Literal["classification", "regression"]
MAX_CLASSES = 256
_STRAYS_SHOW = 20  # among so many rows, a class of one is a slip, such as a typo or a row of units
NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
# As programs write one. 007 and 1e3 may be codes, and 1,000 is not 1.
_WHOLE = re.compile(r"(?P<value>[-+]?(0|[1-9]\d*))(\.0+|,00?)?", re.ASCII)


def read_labels(
    examples: Examples, kind: TaskKind | None = None
) -> tuple[Task, NDArray[np.int64] | NDArray[np.float32]]:
    """Fractions, or numbers in a column named `score`, mean regression unless `kind` says not."""
    if kind == "regression" or (kind is None and _are_quantities(examples)):
        return _regression(examples)
    keys = [_key(label) for label in examples.labels]
    spellings: dict[Decimal | str, str] = {}  # the first of each class
    for key, label in zip(keys, examples.labels, strict=True):
        spellings.setdefault(key, label)
    if not 2 <= len(spellings) <= MAX_CLASSES:
        raise InputError(
            f"{examples.name}: the column '{examples.label_column}' holds {len(spellings)} "
            f"distinct labels, and a classifier takes 2 to {MAX_CLASSES}. Name another column "
            "with --label-column, or pass --task regression for numbers."
        )
    counts = Counter(keys)
    for row, key in zip(examples.rows, keys, strict=True):
        if counts[key] == 1 and len(keys) >= _STRAYS_SHOW:
            raise row.error(
                f"no other row has its label in the column '{examples.label_column}'. Correct or "
                "remove it, give more rows of its class, or pass --task regression for numbers."
            )
    numbers_first = sorted(spellings, key=lambda key: (isinstance(key, str), key))
    places = {key: place for place, key in enumerate(numbers_first)}
    task = Task(labels=[spellings[key] for key in places], pairs=examples.are_pairs)
    return task, np.array([places[key] for key in keys], np.int64)


def known_labels(examples: Examples, task: Task) -> list[int] | list[float]:
    """For a task that is already set: each row's class, or its standardised number."""
    if not task.labels:
        return _regression(examples)[1].tolist()
    places = {_key(label): place for place, label in enumerate(task.labels)}
    for row, label in zip(examples.rows, examples.labels, strict=True):
        if _key(label) not in places:
            raise row.error("its label is not among those of the training examples. Correct it.")
    return [places[_key(label)] for label in examples.labels]


def _key(label: str) -> Decimal | str:
    """Spam and spam are one class, and so are 1 and 1.0. 007 and 7 are two."""
    whole = _WHOLE.fullmatch(label)
    return Decimal(whole["value"]) if whole else label.casefold()


def _are_quantities(examples: Examples) -> bool:
    """Decimal commas count, so that they are refused and not taken for classes."""
    read = (_number(label.replace(",", ".")) for label in set(examples.labels))
    numbers = [number for number in read if number is not None]
    if examples.label_column == "score":
        return bool(numbers)
    return not all(number.is_integer() for number in numbers)


def _regression(examples: Examples) -> tuple[Task, NDArray[np.float32]]:
    numbers = [_number(label) for label in examples.labels]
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
    """None also for one so large that its square would overflow."""
    return float(label) if NUMBER.fullmatch(label) and abs(float(label)) < 1e100 else None
