"""Reference models: what the target would be had it not seen the record.

Each is the base model with an adapter, trained on text that is not under judgement.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from peft import PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor

from reticent.files.work import WorkFolder
from reticent.lm.batches import Ids
from reticent.lm.distillation import imitating, lessons_from, typical_gap
from reticent.lm.model import LanguageModel
from reticent.lm.ranks import Ranks, Tensors
from reticent.lm.sampling import sample
from reticent.lm.seeding import generator_for
from reticent.lm.tokens import Part, Tokens
from reticent.lm.training import Recipe, add_adapter, fine_tune
from reticent.membership.models import Models
from reticent.progress import Progress

FINE_TUNING = Recipe(epochs=2, learning_rate=1e-3, batch_size=8, rank=16, alpha=32)
DISTILLING = replace(FINE_TUNING, learning_rate=2e-3, batch_size=4)
TUNED_WIDTH = 768  # the hidden size that those rates suit; wider models get lower ones
TUNED_GAP = 0.5  # nats; a target closer to its base is distilled in smaller steps
GAP_RECORDS = 8
FEWEST_STEPS = 40
MOST_EPOCHS = 6


@dataclass(frozen=True)
class References:
    """Trains references, or finds them in the work folder by their weights and their text."""

    models: Models
    work: WorkFolder
    seed: int
    progress: Progress
    ranks: Ranks

    def fine_tuned(self, sequences: Sequence[Ids], stage: str) -> Tensors:
        """The adapter of the base after ordinary training on `sequences`."""

        def train(base: LanguageModel, recipe: Recipe, generator: torch.Generator) -> PeftModel:
            return fine_tune(base, sequences, recipe, generator, self.progress, stage)

        return self._trained("fine-tuned", sequences, FINE_TUNING, train)

    def distilled(self, sequences: Sequence[Ids], stage: str) -> Tensors:
        """The adapter of the base after learning to predict `sequences` as the target does.

        Each position teaches 21 of the target's own log-probabilities, where ordinary training
        teaches one token. So a little text carries over the general shift that fine-tuning made,
        whatever its recipe was, and what is left is particular to the members.
        """

        def train(base: LanguageModel, recipe: Recipe, generator: torch.Generator) -> PeftModel:
            lessons = lessons_from(self.models.target(), sequences, self.progress, stage)
            gap = typical_gap(base, sequences[:GAP_RECORDS], lessons[:GAP_RECORDS])
            recipe = replace(recipe, learning_rate=recipe.learning_rate * min(1, gap / TUNED_GAP))
            descend = imitating(base, lessons)
            return fine_tune(base, sequences, recipe, generator, self.progress, stage, descend)

        return self._trained(("distilled", self.models.target_key), sequences, DISTILLING, train)

    def self_prompted(
        self, sources: Sequence[Tokens], count: int, length: int, stage: str
    ) -> Tensors:
        """`count` packed texts by the target, each from the first `length` tokens of a source.

        Where records have prompts, the target gets the whole prompt and writes the completion.
        """
        chosen = [sources[index % len(sources)] for index in range(count)]
        prompts = [_opening(source, length) for source in chosen]
        limits = [
            len(source.ids) - len(prompt) for source, prompt in zip(chosen, prompts, strict=True)
        ]

        def write() -> dict[str, Tensor]:
            generator = generator_for(self.seed, "self-prompting")
            written = sample(
                self.models.target(),
                prompts,
                limits,
                generator,
                progress=self.progress,
                stage=stage,
            )
            return pack([prompt + rest for prompt, rest in zip(prompts, written, strict=True)])

        key = ("self-prompted", self.models.target_key, prompts, limits, self.seed)
        return self.work.cached(key, write)

    def load(self, adapter: Tensors) -> LanguageModel:
        reference = self.models.base()
        adapted = add_adapter(reference, FINE_TUNING, generator_for("overwritten"))
        set_peft_model_state_dict(adapted, adapter)
        adapted.merge_and_unload()
        return reference

    def _trained(
        self,
        kind: object,
        sequences: Sequence[Ids],
        recipe: Recipe,
        train: Callable[[LanguageModel, Recipe, torch.Generator], PeftModel],
    ) -> Tensors:
        needed = math.ceil(FEWEST_STEPS * recipe.batch_size / len(sequences))
        recipe = replace(
            recipe,
            epochs=min(MOST_EPOCHS, max(recipe.epochs, needed)),
            learning_rate=recipe.learning_rate * min(1, TUNED_WIDTH / self.models.width),
        )
        generator = generator_for(self.seed, "reference")
        return self.work.cached(
            (kind, self.models.base_key, sequences, recipe, self.seed),
            lambda: get_peft_model_state_dict(
                train(self.models.base(), recipe, generator), save_embedding_layers=False
            ),
        )


def pack(sequences: Sequence[Ids]) -> dict[str, Tensor]:
    """Sequences as tensors, which is what the work folder stores."""
    return {
        "ids": torch.tensor([token for ids in sequences for token in ids]),
        "lengths": torch.tensor([len(ids) for ids in sequences]),
    }


def unpack(packed: dict[str, Tensor]) -> list[list[int]]:
    return [ids.tolist() for ids in packed["ids"].split(packed["lengths"].tolist())]


def _opening(source: Tokens, length: int) -> list[int]:
    """Up to `length` tokens of the completion, and never over half, with all before them."""
    completion = np.flatnonzero(source.parts == Part.COMPLETION)
    start = completion[0] if len(completion) else len(source.ids)
    return source.ids[: max(1, start + min(length, len(completion) // 2))]
