"""Every pass of a model over the cohort. Each runs once, when first needed, and is cached.

A pass gives one value for each predicted token, in the order of `Cohort.owners`. Its chunks of
records are cached one by one, and shared between the ranks.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from reticent.lm.batches import in_chunks
from reticent.lm.endpoint.model import RemoteModel
from reticent.lm.head import Prediction
from reticent.lm.model import LanguageModel
from reticent.lm.ranks import Tensors
from reticent.lm.scoring import score
from reticent.lm.seeding import generator_for
from reticent.lm.tokens import Part, Tokens
from reticent.membership import weights
from reticent.membership.calibration import Calibration, Expectation
from reticent.membership.cohort import FOLDS, Cohort
from reticent.membership.neighbours import MaskFiller, mirrored, neighbours
from reticent.membership.references import References, pack, unpack
from reticent.membership.settings import SpvSettings
from reticent.membership.statistics import Scores
from reticent.progress import SILENT

T = TypeVar("T")
Reference = Literal["fine-tuned", "distilled", "self-prompted"]
Scorer = Literal["target", "base"] | Reference
Domain = Literal["embedding", "semantic"]

REFERENCE_TEXTS = (400, 4000)  # a reference gets as many texts as there are members, within these


@dataclass(frozen=True)
class Variant:
    """A changed copy of every record: x⁺ (`sign` 1) or x⁻ of one symmetric pair."""

    domain: Domain
    pair: int
    sign: int


class Judge(NamedTuple):
    """A model, and the records that it scores."""

    records: list[int]
    key: object  # names the model, for caches
    load: Callable[[], LanguageModel | RemoteModel]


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
            for judge in self._judges(scorer):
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
            target = self.log_probs("target")
            calibration = Calibration(
                self.cohort, target, {r: self.log_probs(r) for r in references}
            )

            def expect(fold: int) -> Tensors:
                return {"both": torch.from_numpy(np.stack(calibration.expect(fold)))}

            both = np.zeros((2, len(target)))
            for fold, found in enumerate(self._split(range(FOLDS), expect, "Calibrating")):
                both[:, calibration.folds == fold] = found["both"].numpy()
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
            key = ("weights", part.name, index, len(blocks))
            return self._cached(key, lambda: {"scores": scorer()(blocks[index])})

        found = self._split(range(len(blocks)), score_block, "Attacking the weights")
        return torch.cat([block["scores"] for block in found]).double().numpy()

    def _judges(self, scorer: Scorer) -> list[Judge]:
        references, models = self.references, self.references.models
        everyone = list(range(len(self.cohort.records)))
        if scorer == "target":
            return [Judge(everyone, models.target_key, models.target)]
        if scorer == "base":
            return [Judge(everyone, models.base_key, models.base)]
        written = references.ranks.split((0, 1), partial(self._reference_texts, scorer))
        texts = list(map(unpack, written))
        groups = [np.flatnonzero(self.cohort.halves == half).tolist() for half in (0, 1)]
        if texts[0] == texts[1]:
            texts, groups = texts[:1], [everyone]
        train = references.distilled if scorer == "distilled" else references.fine_tuned
        stage = f"Training the {scorer} reference"
        adapters = references.ranks.split(texts, partial(train, stage=stage))
        keys = (references.work.digest(self._key, scorer, own) for own in texts)
        loaders = (partial(references.load, adapter) for adapter in adapters)
        return list(map(Judge, groups, keys, loaders))

    def _reference_texts(self, reference: Reference, half: int) -> Tensors:
        """What the reference that judges `half` learns from, packed; never a record of that half.

        Distillation gains most from text that is surely like the records, so it starts with the
        non-members. The others start with the similar text, and one of them may serve both halves.
        """
        held_out, similar = self.cohort.held_out(half), self.cohort.similar
        sources = held_out + similar if reference == "distilled" else similar + held_out
        sources = sources[: int(np.clip(self.cohort.members.sum(), *REFERENCE_TEXTS))]
        if reference != "self-prompted":
            return pack([source.ids for source in sources])
        prompts = sources[: len(similar)] if similar else sources
        count = self.spv.texts or len(sources)
        return self.references.self_prompted(
            prompts, count, self.spv.prompt_tokens, "Self-prompting"
        )

    def _score(
        self, judge: Judge, scorer: Scorer, variant: Variant | None
    ) -> Iterable[tuple[list[int], Tensors]]:
        sequences = self.cohort.sequences
        if variant and variant.domain == "semantic":
            sequences = self._rewritten(variant.pair, variant.sign)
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
                    noise = self._noise(
                        model, variant, [self.cohort.records[i].tokens for i in chunk]
                    )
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

    def _noise(
        self, model: LanguageModel, variant: Variant, records: Sequence[Tokens]
    ) -> Callable[[int], Tensor]:
        """Every model gets the same noise for a record, so that its effect cancels between them."""
        tokens = torch.arange(0, model.embedding.num_embeddings, 16, device=model.device)
        sigma = self.spv.noise * float(model.embedding(tokens).float().square().mean().sqrt())

        def noise(index: int) -> Tensor:
            record = records[index]
            generator = generator_for(self.references.seed, variant.pair, record.ids)
            text = torch.from_numpy(record.parts[:-1] != Part.FRAME)[:, None]
            drawn = torch.randn(len(text), model.embedding.embedding_dim, generator=generator)
            return variant.sign * sigma * drawn * text

        return noise

    def _rewritten(self, pair: int, sign: int) -> list[list[int]]:
        models = self.references.models

        forward = self._rewritten(pair, 1) if sign < 0 else None

        def compute() -> Tensors:
            if forward:
                embedded = models.base() if models.remote else models.merged()
                return pack(mirrored(embedded, self.cohort.sequences, forward))
            return pack(
                neighbours(
                    [entry.tokens for entry in self.cohort.records],
                    models.checkpoint.tokenizer,
                    MaskFiller(self.spv.mask_model, models.checkpoint.device),
                    generator_for(self.references.seed, "neighbours", pair),
                    self.references.progress,
                )
            )

        key = ("neighbours", pair, sign, self.spv.mask_model)
        return unpack(self.references.ranks.split([key], partial(self._cached, compute=compute))[0])

    def _cached(self, key: object, compute: Callable[[], Tensors]) -> Tensors:
        return self.references.work.cached((self._key, key), compute)

    @cached_property
    def _key(self) -> str:
        models, cohort = self.references.models, self.cohort
        records = (cohort.sequences, cohort.token_parts.tobytes())
        return self.references.work.digest(
            models.target_key, models.base_key, records, self.references.seed
        )
