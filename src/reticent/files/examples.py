"""Texts or pairs of texts to classify, with or without labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reticent.errors import InputError
from reticent.files.tables import Row, Source, column_name, read_table

# The first layout whose columns are all present is read.
LAYOUTS: tuple[tuple[str, ...], ...] = (
    ("sentence1", "sentence2"),
    ("sentence_1", "sentence_2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("#1_string", "#2_string"),
    ("text",),
    ("sentence",),
    ("content",),
    ("document",),
)
LABEL_COLUMNS = ("label", "score", "labels", "class", "target", "quality")
TOTALS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class Examples:
    name: str
    rows: list[Row]
    texts: list[tuple[str, ...]]  # one or two for each row
    labels: list[str]  # as written; none unless they were asked for
    label_column: str | None

    @property
    def are_pairs(self) -> bool:
        return len(self.texts[0]) == 2


def read_examples(
    source: Source,
    columns: Sequence[str] = (),
    *,
    labelled: bool = False,
    label_column: str | None = None,
    name: str = "texts",
) -> Examples:
    """Read every row of `source`, empty texts included. `columns` names one or two texts."""
    if len(columns) > 2:
        raise InputError("Name one text column, or the two of a pair.")
    layouts = (tuple(map(column_name, columns)),) if columns else LAYOUTS
    label_columns = (column_name(label_column),) if label_column else LABEL_COLUMNS
    known = dict.fromkeys([*(column for layout in layouts for column in layout), *label_columns])
    if isinstance(source, list | tuple | Iterator):
        source = [_named(item, layouts) for item in source]
    table = read_table(source, known, name)
    layout = _find(table.rows[0], layouts, "--columns")
    texts = [tuple(row.text(column) for column in layout) for row in table.rows]
    if not labelled:
        return Examples(table.name, table.rows, texts, [], None)
    (column,) = _find(table.rows[0], [(column,) for column in label_columns], "--label-column")
    labels = [row.text(column).strip() for row in table.rows]
    if "" in labels:
        raise table.rows[labels.index("")].error(f"the column '{column}' is empty. Give a label.")
    if "".join(texts[-1]).strip(" :").casefold() in TOTALS:
        raise table.rows[-1].error("this looks like a spreadsheet's total. Delete the row.")
    return Examples(table.name, table.rows, texts, labels, column)


def _named(item: object, layouts: Sequence[tuple[str, ...]]) -> object:
    """A tuple of two texts is a pair."""
    if isinstance(item, tuple | list) and len(item) == len(layouts[0]):
        return dict(zip(layouts[0], item, strict=True))
    return list(item) if isinstance(item, tuple) else item  # a list is refused as text


def _find(row: Row, layouts: Sequence[tuple[str, ...]], flag: str) -> tuple[str, ...]:
    for layout in layouts:
        if set(layout) <= row.cells.keys():
            return layout
    expected = "; ".join(" and ".join(layout) for layout in layouts)
    raise row.error(f"a column is missing. Expected one of: {expected}. Name others with {flag}.")
