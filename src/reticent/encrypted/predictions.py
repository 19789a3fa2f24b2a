"""What goes into `predict` and what comes out, encrypted or simulated."""

import csv
import io
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reticent.encrypted.converted import Converted
from reticent.encrypted.model.embedding import Pieces
from reticent.encrypted.model.labels import NUMBER
from reticent.encrypted.model.task import Task
from reticent.encrypted.model.weights import Array
from reticent.encrypted.stored import StrPath
from reticent.errors import InputError
from reticent.files.examples import Examples, read_examples
from reticent.files.outputs import check_free, new_file
from reticent.files.tables import Source


@dataclass(frozen=True)
class Prediction:
    row: int  # from 1
    label: str | None = None
    score: float | None = None  # the label's probability, or for regression the value
    out_of_range: str | None = None  # the polynomial whose range it left; then it has no label


def read_rows(
    converted: Converted,
    task: Task,
    texts: Source,
    columns: Sequence[str],
    truncate: bool,
    out: StrPath | None,
) -> list[Pieces]:
    """The tokens of each row, after every check that needs no server."""
    if out is not None:
        if os.path.lexists(out):
            raise InputError(f"{out} already exists, and nothing is overwritten. Name a new file.")
        check_free(out)
    examples = read_examples(texts, columns)
    check_pairs(task, examples)
    return converted.embedder.tokenize(examples, truncate)


def check_pairs(task: Task, examples: Examples) -> None:
    if task.pairs not in (None, examples.are_pairs):
        wanted, found = ("pairs", "single texts") if task.pairs else ("single texts", "pairs")
        raise InputError(
            f"{examples.name}: it holds {found}, and the model was trained on {wanted}. "
            "Name the right columns with --columns."
        )


def of_twin(
    outputs: Array, within: Array, ranges: Sequence[str], read: Callable[[Array], tuple[str, float]]
) -> list[Prediction]:
    """`within` says, for each row, whether it kept to each of the `ranges`."""
    return [
        Prediction(row, *read(output))
        if kept.all()
        else Prediction(row, out_of_range=ranges[kept.argmin()])
        for row, (output, kept) in enumerate(zip(outputs, within, strict=True), 1)
    ]


def write_predictions(predictions: Sequence[Prediction], out: StrPath) -> None:
    """A CSV of mode 0600. It appears whole or not at all, and replaces nothing."""
    writer = csv.writer(table := io.StringIO())
    writer.writerow(["row", "label", "score"])
    writer.writerows((p.row, _as_text(p.label or ""), p.score) for p in predictions)
    new_file(out, table.getvalue().encode())


def _as_text(label: str) -> str:
    """A spreadsheet would run a label such as =A1 or -1+1 as a formula."""
    is_formula = re.match(r"\s*[-+=@].", label, re.S) and not NUMBER.fullmatch(label)
    return f"'{label}" if is_formula else label
