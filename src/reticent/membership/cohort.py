"""The records under audit: each distinct one once, with its label and its fold."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from reticent.errors import InputError
from reticent.files.records import Record, RecordFile
from reticent.lm.tokens import Framing, Part, Tokens, encode, start_token

if TYPE_CHECKING:  # files are checked before transformers is imported
    from transformers import PreTrainedTokenizerBase

Role = Literal["member", "non-member", "candidate", "similar"]
Status = Literal["counted", "empty", "duplicate", "overlap"]
"""Only counted rows enter the statistics. A member or non-member overlaps when it is in both
files; a similar record, when it is in any other."""

SIDES = ("member", "non-member")
MIN_RECORDS = 20  # on each side, where they are compared
MAX_RECORDS = 200_000
FOLDS = 10  # a fold's parity is its half


@dataclass(frozen=True)
class Entry:
    """One row of one file."""

    role: Role
    record: Record
    tokens: Tokens
    status: Status

    @property
    def key(self) -> tuple[int, ...]:
        return tuple(self.tokens.ids)


@dataclass(frozen=True)
class Cohort:
    """`records` stand in an order that depends on their content alone, not on file or row.

    So no batch or block can carry a label, and a cached pass serves any split of the same records.
    """

    entries: list[Entry]
    records: list[Entry]  # one for each distinct member, non-member and candidate
    similar: list[Tokens]

    @cached_property
    def sequences(self) -> list[list[int]]:
        return [entry.tokens.ids for entry in self.records]

    @cached_property
    def index(self) -> dict[tuple[int, ...], int]:
        return {entry.key: index for index, entry in enumerate(self.records)}

    def having(self, role: Role) -> NDArray[np.bool_]:
        keys = {e.key for e in self.entries if e.role == role and e.status == "counted"}
        return np.array([entry.key in keys for entry in self.records])

    @cached_property
    def members(self) -> NDArray[np.bool_]:
        return self.having("member")

    @cached_property
    def non_members(self) -> NDArray[np.bool_]:
        return self.having("non-member")

    @cached_property
    def folds(self) -> NDArray[np.int64]:
        """Members, non-members and the rest are each dealt evenly over the same folds."""
        folds = np.zeros(len(self.records), np.int64)
        for group in (self.members, self.non_members, ~(self.members | self.non_members)):
            folds[group] = np.arange(group.sum()) % FOLDS
        return folds

    @property
    def halves(self) -> NDArray[np.int64]:
        return self.folds % 2

    def held_out(self, half: int) -> list[Tokens]:
        """The non-members that a reference for `half` may learn from: the other half's."""
        chosen = np.flatnonzero(self.non_members & (self.halves != half))
        return [self.records[index].tokens for index in chosen]

    @cached_property
    def owners(self) -> NDArray[np.int64]:
        """The record that each predicted token belongs to. Passes hold tokens in this order."""
        return np.repeat(np.arange(len(self.records)), [len(ids) - 1 for ids in self.sequences])

    @cached_property
    def firsts(self) -> NDArray[np.int64]:
        """Where each record's tokens start in that order, and where the last record's end."""
        return np.cumsum([0, *(len(ids) - 1 for ids in self.sequences)])

    @cached_property
    def token_parts(self) -> NDArray[np.int8]:
        return np.concatenate([entry.tokens.parts[1:] for entry in self.records])

    @cached_property
    def parts(self) -> list[Part]:
        """The parts worth scoring apart: those that at least a tenth of the records have."""
        return [
            part
            for part in (Part.COMPLETION, Part.PROMPT)
            if len(np.unique(self.owners[self.token_parts == part])) >= len(self.records) / 10
        ]


def choose_rows(
    files: Mapping[Role, RecordFile], sample: int | None, seed: int
) -> dict[Role, list[Record]]:
    """Every row, or a random `sample` of the members and of the non-members."""
    chosen = {role: file.records for role, file in files.items()}
    for role in [role for role in files if role in SIDES]:
        _require_enough(role, files, len(chosen[role]), "in all")
        if sample and sample < len(chosen[role]):
            rows = random.Random(f"{seed} {role}").sample(chosen[role], sample)
            chosen[role] = sorted(rows, key=lambda record: record.row)
    if (total := sum(map(len, chosen.values()))) > MAX_RECORDS:
        raise InputError(
            f"The files hold {total:,} records, and an audit takes at most {MAX_RECORDS:,}. "
            "Use --sample, and shorter --similar and --candidates files."
        )
    return chosen


def assemble(
    files: Mapping[Role, RecordFile],
    chosen: Mapping[Role, list[Record]],
    tokenizer: PreTrainedTokenizerBase,
    framing: Framing,
    limit: int,
    seed: int,
    unscored: bool = False,
) -> Cohort:
    """Tokenise the chosen rows, and sort out the empty, the repeated and the overlapping.

    A record that is in both files leaves the statistics of both. Keeping it as a member would
    make the files differ, since it is common records that overlap.

    With `unscored`, the token after a start token counts as frame: some servers don't score it.
    """
    tokens: dict[Role, list[Tokens]] = {}
    for role, records in chosen.items():
        try:
            tokens[role] = encode(tokenizer, records, framing, limit)
        except InputError as error:
            raise InputError(f"{files[role].name}, {error}") from None
        if unscored:
            tokens[role] = [_first_as_frame(one, start_token(tokenizer)) for one in tokens[role]]
    contents = {
        role: {spelling(record) for record in file.records} | {tuple(t.ids) for t in tokens[role]}
        for role, file in files.items()
    }
    rivals: dict[Role, list[Role]] = {
        "member": [role for role in files if role == "non-member"],
        "non-member": ["member"],
        "candidate": [],
        "similar": [role for role in files if role != "similar"],
    }
    entries = []
    for role, records in chosen.items():
        seen = set()
        for record, encoded in zip(records, tokens[role], strict=True):
            key = tuple(encoded.ids)
            status: Status = "counted"
            if not spelling(record) or not encoded.parts[1:].any():
                status = "empty"
            elif any({spelling(record), key} & contents[rival] for rival in rivals[role]):
                status = "overlap"
            elif key in seen:
                status = "duplicate"
            seen.add(key)
            entries.append(Entry(role, record, encoded, status))
    for role in files:
        counted = sum(entry.role == role and entry.status == "counted" for entry in entries)
        _require_enough(role, files, counted, "that are not empty, repeated or in another file too")
    ordered = sorted(entries, key=lambda entry: _lot(entry.record, seed))
    distinct = {e.key: e for e in ordered if e.role != "similar" and e.status != "empty"}
    similar = [e.tokens for e in ordered if e.role == "similar" and e.status == "counted"]
    return Cohort(entries, list(distinct.values()), similar)


def _first_as_frame(tokens: Tokens, start: int) -> Tokens:
    if tokens.ids[:1] != [start]:
        return tokens
    parts = tokens.parts.copy()
    parts[:2] = Part.FRAME
    return replace(tokens, parts=parts)


def _require_enough(role: Role, files: Mapping[Role, RecordFile], count: int, which: str) -> None:
    if count < (needed := MIN_RECORDS if role in SIDES and "non-member" in files else 1):
        raise InputError(
            f"{files[role].name}: too few records. It has {count} {which}, and an audit needs "
            f"at least {needed}. Useful intervals take a few hundred members and as many others."
        )


def spelling(record: Record) -> str:
    return " ".join(record.text.casefold().split())


def _lot(record: Record, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {record.text}".encode()).digest()
