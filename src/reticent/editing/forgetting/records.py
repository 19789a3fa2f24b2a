"""From the records of a request to the passages that `take_back` works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from reticent.editing.forgetting.steps import Changes, Part, take_back
from reticent.editing.job import WeightEdit
from reticent.editing.request import Request
from reticent.editing.statistics import some_tokens
from reticent.files.records import Record
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage
from reticent.lm.tokens import Framing
from reticent.membership.framing import find_framing
from reticent.membership.preparing import PROBE_RECORDS
from reticent.progress import SILENT, Progress

LONGEST_RECORD = 2048  # tokens
TYPICAL_TOKENS = 4000
UNSEEN_TOKENS = 6000
MOST_LOOKED_AT = 1000  # of the records to keep, and of the non-members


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

    def passages(self, model: LanguageModel, records: Sequence[Record]) -> list[Passage]:
        return Passage.of_records(model, records, self.framing, LONGEST_RECORD)

    def sample(self, model: LanguageModel, records: Sequence[Record], size: int) -> list[Passage]:
        """About `size` tokens."""
        rng = Random(self.seed)
        some = rng.sample(records, min(len(records), MOST_LOOKED_AT))
        return some_tokens(self.passages(model, some), size, rng)


def forget(
    model: LanguageModel, changes: Changes, deletion: Deletion, progress: Progress = SILENT
) -> WeightEdit:
    forgotten = deletion.passages(model, deletion.forgotten)
    unseen = deletion.sample(model, deletion.unseen, UNSEEN_TOKENS)
    parts = [Part(forgotten, unseen)]
    if prompts := _prompts(forgotten):
        parts.append(Part(prompts, _prompts(unseen)))
    typical = deletion.sample(model, [*deletion.kept, *deletion.forgotten], TYPICAL_TOKENS)
    return take_back(model, changes, parts, typical, progress)


def _prompts(passages: Sequence[Passage]) -> list[Passage]:
    return [Passage(p.prompt[:1], p.prompt[1:]) for p in passages if len(p.prompt) > 2]
