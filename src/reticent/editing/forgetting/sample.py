"""The records that forgetting looks at."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reticent.lm.passages import Passage
from reticent.lm.tokens import Part, Tokens

FEWEST_UNSEEN = 8  # to compare with


class Groups(NamedTuple):
    forgotten: Sequence[Tokens]
    kept: Sequence[Tokens]
    unseen: Sequence[Tokens]


@dataclass(frozen=True)
class Sample:
    """Their prompts or their completions: training may have masked the one and not the other."""

    part: Part
    groups: Groups

    @classmethod
    def of(cls, part: Part, groups: Groups) -> "Sample":
        having = ([_cut(one, part) for one in group if part in one.parts[1:]] for group in groups)
        forgotten, kept, unseen = having
        enough = len(unseen) >= FEWEST_UNSEEN
        return cls(part, Groups(forgotten, kept, unseen) if enough else Groups(forgotten, [], []))

    def passages(self, records: Sequence[Tokens]) -> list[Passage]:
        """The answer starts with the part."""
        starts = ((record.ids, record.parts.tolist().index(self.part, 1)) for record in records)
        return [Passage(tuple(ids[:start]), tuple(ids[start:])) for ids, start in starts]


def _cut(record: Tokens, part: Part) -> Tokens:
    """A prompt ends where a completion begins."""
    parts = record.parts.tolist()
    start = parts.index(part, 1)
    if part is Part.COMPLETION or Part.COMPLETION not in parts[start:]:
        return record
    stop = parts.index(Part.COMPLETION, start)
    return replace(record, ids=record.ids[:stop], parts=record.parts[:stop])
