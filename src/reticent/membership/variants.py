"""SPV-MIA's changed copies of the records: with noise on the embeddings, or with other words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from reticent.lm.model import LanguageModel
from reticent.lm.ranks import Tensors
from reticent.lm.seeding import generator_for
from reticent.lm.tokens import Part, Tokens
from reticent.membership.cohort import Cohort
from reticent.membership.neighbours import MaskFiller, mirrored, neighbours
from reticent.membership.references import References, pack, unpack
from reticent.membership.settings import SpvSettings

Domain = Literal["embedding", "semantic"]


@dataclass(frozen=True)
class Variant:
    """A changed copy of every record: x⁺ (`sign` 1) or x⁻ of one symmetric pair."""

    domain: Domain
    pair: int
    sign: int


@dataclass(frozen=True)
class Variants:
    cohort: Cohort
    references: References
    spv: SpvSettings
    key: str  # names the audit, for caches

    def noise(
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

    def rewritten(self, pair: int, sign: int) -> list[list[int]]:
        """Each record's neighbour, or with a `sign` of -1 its mirror image."""
        models = self.references.models
        forward = self.rewritten(pair, 1) if sign < 0 else None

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

        key = self.key, ("neighbours", pair, sign, self.spv.mask_model)
        cached = partial(self.references.work.cached, compute=compute)
        return unpack(self.references.ranks.split([key], cached)[0])
