"""What must survive an edit: records in any of the usual forms, or facts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from transformers import PreTrainedTokenizerBase

from reticent.editing.mentions import Mentions
from reticent.errors import InputError
from reticent.extraction.preflight import check_facts
from reticent.extraction.target import best_styles
from reticent.files import facts as fact_files
from reticent.files.facts import Fact, is_fact, read_facts
from reticent.files.records import LAYOUTS, Record, read_records
from reticent.files.tables import Source, read_table
from reticent.lm.loading import Checkpoint
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage

MOST_ROWS = 20_000


@dataclass(frozen=True)
class Keep:
    name: str = "keep"
    facts: Sequence[Fact] = ()
    records: Sequence[Record] = ()

    def passages(self, model: LanguageModel) -> list[Passage]:
        styles = best_styles(model, self.facts) if self.facts else {}
        facts = [Passage.of_fact(model.tokenizer, fact, styles[fact.row]) for fact in self.facts]
        return facts + Passage.of_records(model, self.records)

    def texts(self) -> dict[int, str]:
        """By row."""
        facts = {fact.row: f"{fact.prompt} {fact.answer}" for fact in self.facts}
        return facts | {record.row: record.text for record in self.records}

    def free_of(self, erased: Sequence[Fact], tokenizer: PreTrainedTokenizerBase) -> "Keep":
        """The records that state none of the facts; of very many, some from all over the file."""
        mentions, stride = Mentions(tokenizer, erased), len(self.records) // MOST_ROWS + 1
        return replace(
            self, records=[r for r in self.records[::stride] if not mentions.stated(r.text)]
        )

    def check_against(
        self,
        erased: Sequence[Fact],
        tokenizer: PreTrainedTokenizerBase,
        name: str,
        origins: Mapping[int, Mapping[str, Any]],
    ) -> None:
        """`name` is the file of the facts, but for those that have an origin."""
        mentions = Mentions(tokenizer, erased)
        for row, text in self.texts().items():
            if fact := mentions.stated(text):
                place = origins.get(fact.row, {"file": name, "row": fact.row})
                raise InputError(
                    f"{place['file']}, row {place['row']}: this fact is also in {self.name}, row "
                    f"{row}, so it can't be both erased and kept. Remove one of the two rows."
                )


def read_keep(source: Source | None, checkpoint: Checkpoint, columns: Sequence[str] = ()) -> Keep:
    if source is None:
        return Keep()
    known = [*fact_files.KNOWN, *columns, *(column for layout in LAYOUTS for column in layout)]
    table = read_table(source, dict.fromkeys(known), "keep")
    if len(table.rows) > MOST_ROWS:
        raise InputError(f"{table.name}: there are over {MOST_ROWS:,} rows. Pass a sample of them.")
    if not isinstance(source, str | os.PathLike):  # an iterator can be read only once
        source = [row.cells for row in table.rows]
    if is_fact(table.rows[0]) and not columns:
        return Keep(table.name, facts=check_facts(read_facts(source, "keep"), checkpoint))
    return Keep(table.name, records=read_records(source, columns, "keep").records)
