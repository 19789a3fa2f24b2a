"""How far the records stand out to the audit's attack on the weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor

from reticent.editing.editable import Editable
from reticent.editing.forgetting.directions import Matrices, subtract, without
from reticent.editing.forgetting.sample import Sample
from reticent.lm.tokens import Tokens
from reticent.membership.weights import BLOCK, adapter, dense
from reticent.progress import Progress

KEPT, UNSEEN = 20, 40  # records beside each block of the forgotten ones
# Without non-members: what they would score, as a share of the members' mean. It varies from 0 to
# 0.5, with how much of the fine-tuning was common to all records.
UNSEEN_SHARE = 0.2
USUAL_SPREAD = 0.4  # of their mean: so far differ records that were trained on equally often
CERTAIN = 2.5  # standard errors


class Exposure(NamedTuple):
    """Scores above those of unseen records, which have `deviation`."""

    forgotten: Tensor
    kept: Tensor
    deviation: float | None

    @property
    def members(self) -> float:
        return float(torch.cat([self.forgotten, self.kept]).mean())

    def shows(self) -> bool:
        """Whether the forgotten records were trained on, going by them or by the kept ones."""
        own = float(self.forgotten.mean())
        if self.deviation is None or own <= 0:
            return own > 0
        counts = len(self.forgotten), len(self.forgotten) + len(self.kept)
        return any(
            mean > CERTAIN * self.deviation * (1 / count + 1 / UNSEEN) ** 0.5
            for mean, count in zip((own, self.members), counts, strict=True)
        )

    def shares(self) -> Tensor:
        """A record that was repeated in training needs a longer step than the others. As far as
        they differ only by chance, they get the same."""
        own = self.forgotten
        if len(own) < 2:
            return torch.ones_like(own)
        variance = own.var().clamp(min=1e-30)
        chance = variance / 2 if self.deviation is None else self.deviation**2
        trust = (1 - (chance + (USUAL_SPREAD * own.mean()) ** 2) / variance).clamp(min=0)
        return (1 + trust * (own / own.mean() - 1)).clamp(min=0)


@dataclass
class Attack:
    editable: Editable
    sample: Sample
    progress: Progress
    _baseline: float | None = None  # stands in for the unseen records' mean

    def exposure(self, *steps: Matrices) -> Exposure:
        """With `steps` taken back."""
        forgotten, kept, unseen = self.sample.groups
        kept, unseen, size = kept[:KEPT], unseen[:UNSEEN], BLOCK - KEPT - UNSEEN
        count = -(-len(forgotten) // size)
        own = torch.zeros(len(forgotten))
        for index in range(count):  # blocks of one size, whose scores have one scale
            block = forgotten[index::count]
            scores = self._scores([*block, *kept, *unseen], steps).float().nan_to_num()
            found, members, others = scores.split([len(block), len(kept), len(unseen)])
            if self._baseline is None:
                self._baseline = UNSEEN_SHARE * float(found.mean())
            baseline = others.mean() if unseen else self._baseline
            own[index::count] = found - baseline
        return Exposure(own, members - baseline, float(others.std()) if unseen else None)

    def _scores(self, records: Sequence[Tokens], steps: Sequence[Matrices]) -> Tensor:
        """Both scorers move their model halfway to the base."""
        editable, part = self.editable, self.sample.part
        if not editable.adapted:
            assert editable.checkpoint.base
            copy, load_base = editable.checkpoint.load(), editable.checkpoint.base.load
            subtract(copy, *steps)
            return dense.scorer(copy, load_base, records, part, self.progress)(records)
        model = editable.model
        try:
            with without(model, *steps):
                score = adapter.scorer(editable.adapted, model, len(records), part, self.progress)
                return score(records)
        finally:
            for layer in model.blocks.modules():
                if isinstance(layer, LoraLayer):
                    layer.unscale_layer()
