"""The records that forgetting looks at."""

from collections.abc import Sequence
from dataclasses import dataclass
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
        having = ([one for one in group if part in one.parts[1:]] for group in groups)
        forgotten, kept, unseen = having
        enough = len(unseen) >= FEWEST_UNSEEN
        return cls(part, Groups(forgotten, kept, unseen) if enough else Groups(forgotten, [], []))

    def passages(self, records: Sequence[Tokens]) -> list[Passage]:
        """The answer starts with the part, and a prompt's ends where a completion begins."""
        passages = []
        for record in records:
            parts = record.parts.tolist()
            start = parts.index(self.part, 1)
            ends = self.part is Part.PROMPT and Part.COMPLETION in parts[start:]
            stop = parts.index(Part.COMPLETION, start) if ends else None
            passages.append(Passage(tuple(record.ids[:start]), tuple(record.ids[start:stop])))
        return passages
