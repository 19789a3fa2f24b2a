"""From the records of a request to the samples that `take_back` works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from reticent.editing.editable import Editable
from reticent.editing.forgetting.exposure import KEPT, UNSEEN
from reticent.editing.forgetting.sample import Groups, Sample
from reticent.editing.forgetting.steps import take_back
from reticent.editing.job import WeightEdit
from reticent.editing.request import Request
from reticent.files.records import Record
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage
from reticent.lm.tokens import Framing, Part, Tokens, encode
from reticent.membership.framing import find_framing
from reticent.membership.preparing import PROBE_RECORDS
from reticent.progress import SILENT, Progress

LONGEST_RECORD = 2048  # tokens
TYPICAL_TOKENS = 2000
KEPT_TOKENS, UNSEEN_TOKENS = 4500, 5500


@dataclass(frozen=True)
class Deletion:
    forgotten: Sequence[Record]
    kept: Sequence[Record]
    unseen: Sequence[Record]
    framing: Framing
    seed: int

    @classmethod
    def of(
        cls, request: Request, model: LanguageModel, base: LanguageModel, seed: int
    ) -> "Deletion":
        records, kept = request.records.records, request.keep.records
        context = model.network.config.max_position_embeddings
        framing = find_framing(model, base, [*records, *kept][:PROBE_RECORDS], context)
        return cls(records, kept, request.non_members.records, framing, seed)

    def tokens(self, model: LanguageModel, records: Sequence[Record]) -> list[Tokens]:
        return encode(model.tokenizer, records, self.framing, self._limit(model))

    def sample(self, model: LanguageModel, records: Sequence[Record], size: int) -> list[Passage]:
        """About `size` tokens."""
        chosen = self._some(model, records, size)
        return Passage.of_records(model, chosen, self.framing, self._limit(model))

    def groups(self, model: LanguageModel) -> Groups:
        kept = self._some(model, self.kept, KEPT_TOKENS, KEPT)
        unseen = self._some(model, self.unseen, UNSEEN_TOKENS, UNSEEN)
        return Groups(*(self.tokens(model, group) for group in (self.forgotten, kept, unseen)))

    def _some(
        self, model: LanguageModel, records: Sequence[Record], size: int, fewest: int = 0
    ) -> list[Record]:
        chosen: list[Record] = []
        for record in Random(self.seed).sample(records, len(records)):
            if size <= 0 and len(chosen) >= fewest:
                break
            chosen.append(record)
            size -= len(self.tokens(model, [record])[0].ids)
        return chosen

    def _limit(self, model: LanguageModel) -> int:
        return min(LONGEST_RECORD, model.network.config.max_position_embeddings)


def forget(editable: Editable, deletion: Deletion, progress: Progress = SILENT) -> WeightEdit:
    model = editable.model
    groups = deletion.groups(model)
    samples = (Sample.of(part, groups) for part in (Part.COMPLETION, Part.PROMPT))
    typical = deletion.sample(model, [*deletion.kept, *deletion.forgotten], TYPICAL_TOKENS)
    return take_back(editable, [s for s in samples if s.groups.forgotten], typical, progress)
