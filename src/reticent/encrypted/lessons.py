"""What goes into `train` and what comes out, encrypted or simulated."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from reticent.encrypted.converted import Converted
from reticent.encrypted.model.embedding import Pieces
from reticent.encrypted.model.labels import TaskKind, read_labels
from reticent.encrypted.model.weights import Array
from reticent.encrypted.training.quotes import MAX_OUTPUTS, Order
from reticent.encrypted.training.recipe import Recipe
from reticent.encrypted.training.targets import Coding, batches_of
from reticent.errors import InputError
from reticent.files.examples import Examples, read_examples
from reticent.files.tables import Source
from reticent.progress import Progress


@dataclass(frozen=True)
class Lesson:
    examples: Examples
    rows: list[Pieces]
    targets: Array  # (rows, outputs)
    coding: Coding
    order: Order
    batches: Sequence[list[int]]  # of indices


@dataclass(frozen=True)
class Adapter:
    name: str
    state: Literal["waiting", "queued", "running", "done", "failed", "refused"]
    step: int  # those that are done
    steps: int
    losses: dict[int, float] = field(default_factory=dict)  # by the last step of each window
    disk: int = 0  # bytes on the server
    problem: str | None = None  # why it failed or was refused


def read_lesson(
    converted: Converted,
    source: Source,
    recipe: Recipe,
    columns: Sequence[str],
    label_column: str | None,
    task: TaskKind | None,
    truncate: bool,
    progress: Progress,
) -> Lesson:
    """After every check that needs neither the weights nor a server."""
    examples = read_examples(
        source, columns, labelled=True, label_column=label_column, name="examples"
    )
    found, labels = read_labels(examples, task)
    coding, count = Coding.of(found, labels), len(labels)
    if coding.outputs > MAX_OUTPUTS:
        raise InputError(
            f"{examples.name}: it has {coding.outputs} classes, and an adapter takes "
            f"{MAX_OUTPUTS}. Merge some, or pass --task regression for numbers."
        )
    if count < recipe.batch:
        raise InputError(
            f"{examples.name}: it has {count} examples, fewer than a batch of {recipe.batch}. "
            f"Give more, or pass --batch {1 << count.bit_length() - 1}."
        )
    rows = converted.embedder.tokenize(examples, truncate)
    batches = batches_of(count, recipe.batch, recipe.steps, recipe.seed)
    if (used := len(batches) * recipe.batch) < count:
        progress.note(
            f"{recipe.steps:,} steps use {used:,} of the {count:,} rows, drawn at random."
        )
    order = Order(**dict(recipe), outputs=coding.outputs, batches=len(batches))
    return Lesson(examples, rows, coding.targets(labels), coding, order, batches)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise InputError("An adapter's name has up to 64 letters, digits, dots, dashes and _.")


def name_taken(name: str) -> InputError:
    return InputError(
        f"There is an adapter named {name}, and nothing is overwritten. Choose another name, "
        "or pass --replace: the old one then stays until the new one is good."
    )


def refusal(what: str, steps: range, order: Order, frozen: bool = False) -> str:
    """What to change when a run leaves the range of `what`."""
    first, last = steps[0] + 1, steps[-1] + 1
    when = f"step {last}" if first == last else f"steps {first} to {last}"
    advice = f"Train again with a lower --rate, such as {order.rate / 2:.2g}, or a larger --batch."
    if frozen:
        advice = "That layer is not trained, so a text is the cause. Remove those unlike the rest."
    elif first == 1:
        advice += " If that fails too, remove texts unlike those the model was converted with."
    return f"In {when}, training left the safe range of {what}. {advice}"
