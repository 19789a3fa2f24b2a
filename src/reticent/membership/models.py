"""The target and its base, loaded afresh for each pass so that few are in memory at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from peft import PeftModel

from reticent.lm.batches import Ids
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.endpoint.model import RemoteModel, Served
from reticent.lm.model import LanguageModel
from reticent.lm.scoring import fastest


@dataclass(frozen=True)
class Models:
    checkpoint: Checkpoint | Served
    remote: RemoteModel | None
    dtype: torch.dtype
    half: bool
    weights: str | None  # a hash of the target's, unless it is an endpoint
    target_key: str  # these two name a model and its arithmetic, for caches
    base_key: str | None

    @classmethod
    def of(
        cls, checkpoint: Checkpoint | Served, remote: RemoteModel | None, probe: Sequence[Ids]
    ) -> "Models":
        base = checkpoint.base
        local = checkpoint if isinstance(checkpoint, Checkpoint) else base
        dtype, half, fingerprint = torch.float32, False, None
        if local:
            dtype = local.affordable_dtype()
            loaded = local.load(dtype)
            half = dtype != torch.float32 or fastest(loaded, probe).half
            fingerprint = loaded.fingerprint()
            del loaded
        base_key = f"{base.load(dtype).fingerprint()} {half}" if base else None
        target_key = f"{remote.run if remote else fingerprint} {half}"
        weights = fingerprint.weights if fingerprint and not remote else None
        return cls(checkpoint, remote, dtype, half, weights, target_key, base_key)

    @property
    def local(self) -> Checkpoint:
        assert isinstance(self.checkpoint, Checkpoint)
        return self.checkpoint

    @property
    def width(self) -> int:
        assert self.checkpoint.base
        return self.checkpoint.base.config.hidden_size

    def target(self) -> LanguageModel | RemoteModel:
        if self.remote:
            return self.remote
        if self.local.adapter and self.dtype != torch.float32:
            unmerged = self.adapted()[1]  # merging into bfloat16 would round the adapter away
            if not hasattr(unmerged.head, "base_layer"):  # `Head` would miss an adapter's part
                return unmerged
            del unmerged
        return self.merged()

    def merged(self) -> LanguageModel:
        return replace(self.local.load(self.dtype), half=self.half)

    def base(self) -> LanguageModel:
        assert self.checkpoint.base
        return replace(self.checkpoint.base.load(self.dtype), half=self.half)

    def adapted(self) -> tuple[PeftModel, LanguageModel]:
        """The target with its adapter unmerged."""
        adapted = self.local.load_unmerged(self.dtype)
        return adapted, LanguageModel(adapted.get_base_model(), self.local.tokenizer, self.half)
