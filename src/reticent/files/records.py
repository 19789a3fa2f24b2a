"""Training records: a text, a prompt with its completion, or a chat."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from reticent.errors import InputError
from reticent.files.tables import Row, Source, column_name, read_table

Kind = Literal["text", "pair", "chat"]

CHAT_COLUMNS = ("messages", "conversations", "conversation")
# The first layout whose columns are all present is read. A layout's last column is the one that
# the model learns to write; any before it make up the prompt.
LAYOUTS: tuple[tuple[str, ...], ...] = (
    *((column,) for column in CHAT_COLUMNS),
    ("prompt", "completion"),
    ("text",),
    ("prompt", "response"),
    ("question", "answer"),
    ("instruction", "input", "output"),
    ("instruction", "output"),
    ("instruction", "response"),
    ("input", "output"),
    ("sentence",),
    ("content",),
    ("document",),
)
ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}


class Turn(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class Record:
    """A text is one assistant turn; a pair is a user turn and an assistant turn."""

    row: int
    kind: Kind
    turns: tuple[Turn, ...]

    @classmethod
    def of_text(cls, text: str, row: int = 0) -> "Record":
        return cls(row, "text", (Turn("assistant", text),))

    @property
    def text(self) -> str:
        return "\n".join(turn.content for turn in self.turns)


@dataclass(frozen=True)
class RecordFile:
    name: str
    records: list[Record]
    columns: tuple[str, ...]
    skipped: int  # blank rows, and titles above the header

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)


def read_records(source: Source, columns: Sequence[str] = (), name: str = "records") -> RecordFile:
    """Read every row of `source`, empty ones included.

    `columns` names the text or chat column, or the prompt's and then the completion's columns.
    """
    if isinstance(source, RecordFile):  # read before; its rows keep their numbers
        return source
    layouts = (tuple(map(column_name, columns)),) if columns else LAYOUTS
    known = dict.fromkeys(column for layout in layouts for column in layout)
    table = read_table(source, known, name)
    first = table.rows[0]
    layout = next((layout for layout in layouts if set(layout) <= first.cells.keys()), None)
    if layout is None:
        raise InputError(
            f"{first.place}: a column is missing. Expected one of: "
            f"{'; '.join(' and '.join(layout) for layout in layouts)}. "
            "Name other columns with --columns."
        )
    records = [_record(row, layout) for row in table.rows]
    return RecordFile(table.name, records, layout, table.skipped)


def _record(row: Row, layout: tuple[str, ...]) -> Record:
    values = [row.cells.get(column) for column in layout]
    if layout[0] in CHAT_COLUMNS or any(isinstance(value, list) for value in values):
        turns = [turn for column in layout for turn in _turns(row, column)]
        return Record(row.number, "chat", tuple(turns))
    *prompt, completion = (row.text(column) for column in layout)
    if not prompt:
        return Record.of_text(completion, row.number)
    question = Turn("user", "\n".join(filter(None, prompt)))
    return Record(row.number, "pair", (question, Turn("assistant", completion)))


def _turns(row: Row, column: str) -> list[Turn]:
    messages = row.cells.get(column)
    try:
        if not isinstance(messages, list):  # a CSV cell holds the list as JSON
            messages = json.loads(row.text(column) or "[]")
        return [_turn(row, message) for message in messages]
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError):
        raise row.error(
            f"the column '{column}' is not a list of messages, each with a role and a content."
        ) from None


def _turn(row: Row, message: dict[str, Any]) -> Turn:
    fields = {column_name(key): value for key, value in message.items()}
    role, content = ("from", "value") if "from" in fields else ("role", "content")
    speaker = fields[role].strip().lower()
    return Turn(ROLES.get(speaker, speaker), row.as_text(fields[content], "a message"))
