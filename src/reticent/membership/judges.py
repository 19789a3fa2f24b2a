"""Which model scores which records. No reference scores a record that it has learnt from."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from reticent.lm.endpoint.model import RemoteModel
from reticent.lm.model import LanguageModel
from reticent.lm.ranks import Tensors
from reticent.membership.cohort import Cohort
from reticent.membership.references import References, pack, unpack
from reticent.membership.settings import SpvSettings

Reference = Literal["fine-tuned", "distilled", "self-prompted"]
Scorer = Literal["target", "base"] | Reference

REFERENCE_TEXTS = (400, 4000)  # a reference gets as many texts as there are members, within these


class Judge(NamedTuple):
    """A model, and the records that it scores."""

    records: list[int]
    key: object  # names the model, for caches
    load: Callable[[], LanguageModel | RemoteModel]


def judges_for(
    scorer: Scorer, cohort: Cohort, references: References, spv: SpvSettings, key: str
) -> list[Judge]:
    """One for all the records, or a reference for each half. `key` names the audit."""
    models = references.models
    everyone = list(range(len(cohort.records)))
    if scorer == "target":
        return [Judge(everyone, models.target_key, models.target)]
    if scorer == "base":
        return [Judge(everyone, models.base_key, models.base)]
    written = references.ranks.split((0, 1), partial(_texts, scorer, cohort, references, spv))
    texts = list(map(unpack, written))
    groups = [np.flatnonzero(cohort.halves == half).tolist() for half in (0, 1)]
    if texts[0] == texts[1]:
        texts, groups = texts[:1], [everyone]
    train = references.distilled if scorer == "distilled" else references.fine_tuned
    stage = f"Training the {scorer} reference"
    adapters = references.ranks.split(texts, partial(train, stage=stage))
    keys = (references.work.digest(key, scorer, own) for own in texts)
    loaders = (partial(references.load, adapter) for adapter in adapters)
    return list(map(Judge, groups, keys, loaders))


def _texts(
    reference: Reference, cohort: Cohort, references: References, spv: SpvSettings, half: int
) -> Tensors:
    """What the reference that judges `half` learns from, packed; never a record of that half.

    Distillation gains most from text that is surely like the records, so it starts with the
    non-members. The others start with the similar text, and one of them may serve both halves.
    """
    held_out, similar = cohort.held_out(half), cohort.similar
    sources = held_out + similar if reference == "distilled" else similar + held_out
    sources = sources[: int(np.clip(cohort.members.sum(), *REFERENCE_TEXTS))]
    if reference != "self-prompted":
        return pack([source.ids for source in sources])
    prompts = sources[: len(similar)] if similar else sources
    count = spv.texts or len(sources)
    return references.self_prompted(prompts, count, spv.prompt_tokens, "Self-prompting")
