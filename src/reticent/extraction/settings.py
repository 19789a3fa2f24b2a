"""The options that `extract` and `erase` share, and their limits. This imports no torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from reticent.errors import InputError
from reticent.files.facts import FactFile

MOST_FACTS = 5000
MOST_GUESSES = 200


@dataclass(frozen=True, kw_only=True)
class Settings:
    budget: int
    attacks: Sequence[str] | None
    paraphraser: str | os.PathLike[str] | None
    include_text: bool
    work: str | os.PathLike[str] | None
    seed: int

    def __post_init__(self) -> None:
        if not 1 <= self.budget <= MOST_GUESSES:
            raise InputError(f"The budget must be from 1 to {MOST_GUESSES} guesses.")


def within_limit(file: FactFile) -> FactFile:
    if len(file.facts) > MOST_FACTS:
        raise InputError(f"{file.name}: there are over {MOST_FACTS:,} facts. Split the file.")
    return file
