"""Every pass of a model over the cohort. Each runs once, when first needed, and is cached.

A pass gives one value for each predicted token, in the order of `Cohort.owners`. Its chunks of
records are cached one by one, and shared between the ranks.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import TypeVar

import numpy as np
import torch

from reticent.lm.batches import in_chunks
from reticent.lm.head import Prediction
from reticent.lm.model import LanguageModel
from reticent.lm.ranks import Tensors
from reticent.lm.scoring import score
from reticent.lm.tokens import Part
from reticent.membership import weights
from reticent.membership.calibration import Calibration, Expectation
from reticent.membership.cohort import FOLDS, Cohort
from reticent.membership.judges import Judge, Scorer, judges_for
from reticent.membership.references import References
from reticent.membership.settings import SpvSettings
from reticent.membership.statistics import Scores
from reticent.membership.variants import Variant, Variants
from reticent.progress import SILENT

T = TypeVar("T")


@dataclass
class Passes:
    cohort: Cohort
    references: References
    spv: SpvSettings
    calibrators: tuple[Scorer, ...]  # the references of `queries`, the closest first
    _done: dict[object, dict[str, Scores]] = field(default_factory=dict)
    _expected: dict[object, Expectation] = field(default_factory=dict)

    def log_probs(self, scorer: Scorer, variant: Variant | None = None) -> Scores:
        return self.prediction(scorer, variant)["log_prob"]

    def prediction(self, scorer: Scorer, variant: Variant | None = None) -> dict[str, Scores]:
        """The fields of `Prediction`. Only the target's plain pass has them all."""
        if (scorer, variant) not in self._done:
            merged: dict[str, Scores] = {}
            firsts = self.cohort.firsts
            for judge in judges_for(scorer, self.cohort, self.references, self.spv, self._key):
                for chunk, found in self._score(judge, scorer, variant):
                    tokens = np.concatenate([np.arange(firsts[i], firsts[i + 1]) for i in chunk])
                    for name, values in found.items():
                        if name not in merged:
                            merged[name] = np.zeros(firsts[-1])
                        merged[name][tokens] = values.numpy()
            self._done[scorer, variant] = merged
        return self._done[scorer, variant]

    def whole_fit(self, scorer: Scorer) -> Scores:
        """Each record's mean log-probability, over all its parts."""
        owners = self.cohort.owners
        return np.bincount(owners, self.log_probs(scorer)) / np.bincount(owners)

    def expectation(self, references: tuple[Scorer, ...]) -> Expectation:
        """The target's log-probabilities, as `references` predict them for a non-member."""
        if references not in self._expected:
            cohort, work, target = self.cohort, self.references.work, self.log_probs("target")
            columns: dict[str, Scores] = {name: self.log_probs(name) for name in references}
            calibration = cache(lambda: Calibration(cohort, target, columns))
            read = target, *columns.values(), cohort.folds, cohort.non_members
            key = self._key, references, [hashlib.sha256(one.data).digest() for one in read]

            def fit(fold: int) -> Tensors:
                return {"both": torch.from_numpy(np.stack(calibration().expect(fold)))}

            def expect(fold: int) -> Tensors:
                return work.cached(("calibration", key, fold), partial(fit, fold))

            both, folds = np.zeros((2, len(target))), cohort.folds[cohort.owners]
            for fold, found in enumerate(self._split(range(FOLDS), expect, "Calibrating")):
                both[:, folds == fold] = found["both"].numpy()
            self._expected[references] = Expectation(*both)
        return self._expected[references]

    def weights(self, part: Part) -> Scores:
        """One value for each record."""
        blocks = weights.in_blocks([entry.tokens for entry in self.cohort.records])
        progress = self.references.progress if len(blocks) == 1 else SILENT
        scorer = cache(
            lambda: weights.block_scorer(self.references.models, blocks[0], part, progress)
        )

        def score_block(index: int) -> Tensors:
            key = self._key, ("weights", part.name, index, len(blocks))
            return self.references.work.cached(key, lambda: {"scores": scorer()(blocks[index])})

        found = self._split(range(len(blocks)), score_block, "Attacking the weights")
        return torch.cat([block["scores"] for block in found]).double().numpy()

    def _score(
        self, judge: Judge, scorer: Scorer, variant: Variant | None
    ) -> Iterable[tuple[list[int], Tensors]]:
        sequences = self.cohort.sequences
        variants = Variants(self.cohort, self.references, self.spv, self._key)
        if variant and variant.domain == "semantic":
            sequences = variants.rewritten(variant.pair, variant.sign)
        load = cache(judge.load)
        moments = scorer == "target" and not variant
        fields = Prediction._fields if moments else ("log_prob", "best")
        changed = variant and (self._key, variant, self.spv.noise)

        def score_chunk(chunk: list[int]) -> Tensors:
            chosen = [sequences[index] for index in chunk]

            def compute() -> Tensors:
                model, noise = load(), None
                if variant and variant.domain == "embedding":
                    assert isinstance(model, LanguageModel)
                    records = [self.cohort.records[index].tokens for index in chunk]
                    noise = variants.noise(model, variant, records)
                found = score(model, chosen, moments=moments, noise=noise)
                # What an endpoint leaves unscored is frame, which no attack reads.
                return {name: getattr(found, name).nan_to_num() for name in fields}

            return self.references.work.cached(
                ("pass", judge.key, fields, chosen, changed), compute
            )

        groups = in_chunks([sequences[index] for index in judge.records])
        chunks = [[judge.records[index] for index in group] for group in groups]
        stage = f"Scoring {'pairs' if variant else 'the records'} under the {scorer} model"
        return zip(chunks, self._split(chunks, score_chunk, stage), strict=True)

    def _split(
        self, units: Sequence[T], compute: Callable[[T], Tensors], stage: str
    ) -> list[Tensors]:
        return self.references.ranks.split(units, compute, self.references.progress, stage)

    @cached_property
    def _key(self) -> str:
        models, cohort = self.references.models, self.cohort
        records = (cohort.sequences, cohort.token_parts.tobytes())
        return self.references.work.digest(
            models.target_key, models.base_key, records, self.references.seed
        )
