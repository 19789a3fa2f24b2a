"""What must survive an edit: records in any of the usual forms, or facts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from transformers import PreTrainedTokenizerBase

from reticent.editing.inputs import MOST_KEPT
from reticent.editing.mentions import Mentions
from reticent.errors import InputError
from reticent.extraction.preflight import check_facts
from reticent.extraction.target import best_styles
from reticent.files.facts import Fact, FactFile
from reticent.files.records import Record, RecordFile
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage


@dataclass(frozen=True)
class Keep:
    name: str = "keep"
    facts: Sequence[Fact] = ()
    records: Sequence[Record] = ()

    @classmethod
    def of(cls, file: FactFile | RecordFile | None, checkpoint: Checkpoint) -> "Keep":
        if isinstance(file, FactFile):
            return cls(file.name, facts=check_facts(file, checkpoint))
        return cls(file.name, records=file.records) if file else cls()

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
        mentions, stride = Mentions(tokenizer, erased), len(self.records) // MOST_KEPT + 1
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
