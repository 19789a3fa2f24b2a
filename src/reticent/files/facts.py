"""Facts: a prompt that names a subject, and its answer."""

import json
import re
from dataclasses import dataclass
from typing import Any

from reticent.files.tables import Row, Source, read_table

COLUMNS = {  # each field's usual names, zsRE's among them
    "subject": ("subject",),
    "prompt": ("prompt", "question", "src"),
    "answer": ("answer", "answers", "target_true", "completion"),
    "false_answer": ("false_answer", "target_new", "alt"),
    "paraphrases": ("paraphrases", "dipper_paraphrases", "paraphrase_prompts", "rephrase"),
    "neighbours": ("neighbours", "neighbors", "neighborhood_prompts"),
}
KNOWN = [name for names in COLUMNS.values() for name in names]
NESTED = "requested_rewrite"  # where CounterFact keeps the fact itself
MARK = "{}"

Template = tuple[str, ...]
"""A prompt cut at each place of its subject, so that `subject.join(template)` is the prompt."""


@dataclass(frozen=True)
class Fact:
    row: int
    subject: str
    template: Template
    answer: str
    paraphrases: tuple[Template, ...] = ()  # for attacks alone: no edit is trained on them
    neighbours: tuple[str, ...] = ()  # prompts about other subjects that have the same answer
    false_answer: str = ""
    joiner: str | None = None  # what stood between prompt and answer, where that is known

    @property
    def prompt(self) -> str:
        return self.subject.join(self.template)

    def about(self, prompt: str) -> "Fact":
        """The same answer after a prompt whose subject is not marked, such as a neighbour's."""
        return Fact(self.row, prompt, ("", ""), self.answer)


@dataclass(frozen=True)
class FactFile:
    name: str
    facts: list[Fact]


def read_facts(source: Source, name: str = "facts") -> FactFile:
    """Read rows of `subject`, `prompt` and `answer`, or CounterFact or zsRE records."""
    table = read_table(source, KNOWN, name)
    return FactFile(table.name, [_fact(row) for row in table.rows])


def is_fact(row: Row) -> bool:
    return NESTED in row.cells or all(
        row.cells.keys() & COLUMNS[field] for field in ("subject", "prompt", "answer")
    )


def as_words(text: str, flags: int = re.IGNORECASE) -> re.Pattern[str]:
    """Finds `text` where it is not part of a longer word or number."""
    before = "(?<![A-Za-z0-9])" if re.match("[A-Za-z0-9]", text) else ""
    after = "(?![A-Za-z0-9])" if re.match("[A-Za-z0-9]", text[-1:]) else ""
    return re.compile(before + re.escape(text) + after, flags)


def cut(prompt: str, subject: str) -> Template:
    """The template of `prompt`. It has a single part if the subject is not there."""
    if MARK in prompt and MARK not in subject:
        return tuple(prompt.strip().split(MARK))
    return tuple(as_words(subject, 0).split(prompt.strip()))


def _fact(row: Row) -> Fact:
    if isinstance(nested := row.cells.get(NESTED), dict):
        row = Row(row.number, row.place, {**row.cells, **nested})
    subject, prompt, answer = (_required(row, field) for field in ("subject", "prompt", "answer"))
    if len(cut(prompt, subject)) == 1:
        if not (found := as_words(subject).search(prompt)):
            raise row.error(
                "the subject does not occur in the prompt.\n"
                "Write the subject in the prompt, or mark its place with {}."
            )
        subject = found.group()  # in the prompt's letter case
    # A paraphrase that lost the subject asks about something else.
    paraphrases = (cut(text, subject) for text in _texts(row, "paraphrases"))
    return Fact(
        row.number,
        subject,
        cut(prompt, subject),
        answer,
        tuple(dict.fromkeys(template for template in paraphrases if len(template) > 1)),
        tuple(_texts(row, "neighbours")),
        next(iter(_texts(row, "false_answer")), ""),
    )


def _required(row: Row, field: str) -> str:
    column = next((name for name in COLUMNS[field] if name in row.cells), None)
    if column is None:
        raise row.error(
            f"the column '{field}' is missing. A fact has a subject, a prompt and an answer."
        )
    texts = _cell(row, column, row.cells[column])
    if not texts:
        raise row.error(f"the {field} is empty.")
    if len(texts) > 1 and column != "answers":  # zsRE lists spellings of one answer
        raise row.error(f"there are several values for the {field}. Give each its own row.")
    return texts[0]


def _texts(row: Row, field: str) -> list[str]:
    texts = []
    for column in COLUMNS[field]:
        value = row.cells.get(column)
        if isinstance(value, str) and re.match(r'\s*\[\s*["\]]', value):  # a list in a CSV cell
            try:
                value = json.loads(value)
            except json.JSONDecodeError:
                raise row.error(f"the column '{column}' is not a valid JSON list.") from None
        texts += _cell(row, column, value)
    return texts


def _cell(row: Row, column: str, value: Any) -> list[str]:
    if isinstance(value, dict) and "str" in value:  # CounterFact's targets
        value = value["str"]
    values = value if isinstance(value, list) else [value]
    # A pasted no-break space looks like a space, but has other tokens than the model learnt.
    texts = (row.as_text(one, f"the column '{column}'").replace("\xa0", " ") for one in values)
    return [text.strip() for text in texts if text.strip()]
