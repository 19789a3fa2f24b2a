"""The options of an audit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reticent.errors import InputError


@dataclass(frozen=True)
class SpvSettings:
    """The settings of SPV-MIA. Our own attacks have none."""

    pairs: int = 2  # symmetric pairs for each record; also the number of T5 neighbours
    noise: float = 0.35  # σ as a share of the embeddings' root mean square; 0.05 for GPT-2
    prompt_tokens: int = 8
    texts: int | None = None  # self-prompted texts for each reference; by default one a prompt
    mask_model: str = "google-t5/t5-base"

    def __post_init__(self) -> None:
        given = self.pairs, self.noise, self.prompt_tokens, self.texts
        if any(value is not None and value <= 0 for value in given):
            raise InputError("The settings of SPV-MIA must all be above zero.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    attacks: Sequence[str]
    quick: bool
    max_tokens: int
    fail_above: float | None
    spv: SpvSettings
    include_text: bool
    seed: int
    out: Path | None
    work: str | os.PathLike[str] | None
