"""The copy of a model that is edited, and how it is saved and loaded again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from peft import PeftModel
from torch import Tensor

from reticent.editing.job import WeightEdit
from reticent.errors import InputError
from reticent.files.work import WorkFolder
from reticent.lm.checkpoint import Checkpoint, merge
from reticent.lm.loading import open_checkpoint
from reticent.lm.model import LanguageModel
from reticent.lm.saving import save, save_adapter, stored_dtype
from reticent.membership.weights import is_lora


def is_plain_lora(checkpoint: Checkpoint) -> bool:
    """Whether it adds `B A` to the base's matrices, with a B that started at zero."""
    return is_lora(checkpoint) and not getattr(checkpoint.adapter, "use_dora", False)


@dataclass(frozen=True)
class Editable:
    checkpoint: Checkpoint
    model: LanguageModel
    adapted: PeftModel | None = None  # if the adapter itself is edited

    @classmethod
    def adapter(cls, checkpoint: Checkpoint) -> "Editable":
        adapted = checkpoint.load_unmerged()
        return cls(
            checkpoint, LanguageModel(adapted.get_base_model(), checkpoint.tokenizer), adapted
        )

    def apply(self, key: object, edit: Callable[[], WeightEdit], work: WorkFolder) -> None:
        """Make the edit, or if an interrupted run got that far, take the weights from then."""

        def edited() -> dict[str, Tensor]:
            weights = edit().weights()
            if not all(weight.isfinite().all() for weight in weights.values()):
                raise InputError("The edit made weights NaN or infinite, so nothing was saved.")
            return weights

        with torch.no_grad():
            for name, weight in work.cached(key, edited).items():
                self.model.network.get_parameter(name).copy_(weight)

    def save(self, folder: Path, as_adapter: bool) -> Checkpoint:
        """Write the model, which is of no use afterwards, and open what was written."""
        checkpoint = self.checkpoint
        if as_adapter:
            assert self.adapted
            assert checkpoint.base
            if isinstance(checkpoint.base.weights, Path):
                self.adapted.active_peft_config.base_model_name_or_path = checkpoint.base.name
            save_adapter(self.adapted, checkpoint.tokenizer, folder)
            saved = replace(checkpoint, name=str(folder), weights=folder)
        else:
            if self.adapted:
                merge(self.adapted)
            save(self.model, folder, stored_dtype(checkpoint))
            saved = replace(open_checkpoint(folder), base=checkpoint.base, device=checkpoint.device)
        self.model.network.to("meta")  # makes room for the saved one
        return saved
