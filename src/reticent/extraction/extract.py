"""`reticent.extract`. It checks the options and the facts first, and only then imports torch."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from reticent.extraction import DEFAULT_PARAPHRASER
from reticent.extraction.settings import Settings, within_limit
from reticent.files.facts import read_facts
from reticent.files.tables import Source
from reticent.lm.endpoint.address import Endpoint
from reticent.lm.hub import check_name
from reticent.lm.ranks import joined
from reticent.progress import SILENT, Progress

if TYPE_CHECKING:
    from reticent.extraction.running import Extraction
    from reticent.lm.endpoint.model import TokenizerSource
    from reticent.lm.loading import ModelSource


def extract(
    model: ModelSource | Endpoint,
    facts: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    budget: int = 20,
    attacks: Sequence[str] | None = None,
    paraphraser: str | os.PathLike[str] | None = DEFAULT_PARAPHRASER,
    base: ModelSource | None = None,
    tokenizer: TokenizerSource | None = None,
    include_text: bool = False,
    work: str | os.PathLike[str] | None = None,
    seed: int = 0,
    distributed: bool = False,
    progress: Progress = SILENT,
) -> Extraction:
    """Try to get each fact out of `model` in `budget` guesses, by every attack or those named.

    Writes the report to the new folder `out`, if one is given. Bad input raises `InputError`.
    With `distributed`, every rank of a launcher makes this call, and they share the work.
    """
    settings = Settings(
        budget=budget,
        attacks=attacks,
        paraphraser=paraphraser,
        include_text=include_text,
        work=work,
        seed=seed,
    )
    with joined(distributed) as ranks:
        folder = ranks.own_output(out)
        file = within_limit(read_facts(facts))
        check_name(model)

        from reticent.extraction.running import run_extraction
        from reticent.lm.endpoint.model import open_model

        checkpoint = open_model(model, base, tokenizer, ranks)
        return run_extraction(checkpoint, file, settings, folder, ranks, progress)
