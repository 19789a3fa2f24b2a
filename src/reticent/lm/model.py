"""A loaded causal language model and its parts."""

import hashlib
import inspect
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from transformers import Cache, PreTrainedModel, PreTrainedTokenizerBase

from reticent.lm.batches import Batch
from reticent.lm.families import FAMILIES, Family


class Fingerprint(NamedTuple):
    """Caches are keyed by both. A config's text differs between releases of transformers, so a
    report that must be recognised later records the weights alone."""

    weights: str
    config: str


@dataclass(frozen=True)
class LanguageModel:
    """A network of our own, frozen and in evaluation mode, with its tokenizer."""

    network: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    half: bool = False  # whether `arithmetic` multiplies in bfloat16

    @property
    def family(self) -> Family:
        return FAMILIES[self.network.config.model_type]

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def blocks(self) -> nn.ModuleList:
        return cast(nn.ModuleList, self.network.get_submodule(self.family.blocks))

    @property
    def final_norm(self) -> nn.Module:
        return self.network.get_submodule(self.family.final_norm)

    @property
    def head(self) -> nn.Linear:
        return self.network.get_output_embeddings()

    @property
    def embedding(self) -> nn.Embedding:
        return cast(nn.Embedding, self.network.get_input_embeddings())

    @property
    def softcap(self) -> float | None:
        """Gemma 2 bounds its logits by `c tanh(z / c)`."""
        return getattr(self.network.config, "final_logit_softcapping", None)

    def mlp(self, layer: int) -> nn.Module:
        return self.blocks[layer].get_submodule(self.family.mlp)

    def mlp_output(self, layer: int) -> nn.Module:
        """A `Linear`, or in GPT-2 a `Conv1D`, whose weight is transposed."""
        return self.blocks[layer].get_submodule(self.family.mlp_output)

    def arithmetic(self) -> AbstractContextManager[Any]:
        """Matrix products in bfloat16 if `half`; sums and norms keep the weights' precision."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.half)

    def hidden(self, cache: Cache | None = None, **inputs: Any) -> Tensor:
        """The last hidden states, already normalised. Padding on the right needs no mask."""
        body = self.network.base_model
        if cache is not None:  # the argument's name differs within the supported transformers 5
            named = "cache" in inspect.signature(body.forward).parameters
            inputs["cache" if named else "past_key_values"] = cache
        with self.arithmetic():
            return body(**inputs, use_cache=cache is not None).last_hidden_state

    def states(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """The hidden state that predicts each of `batch.targets`."""
        embeddings = self.embedding(batch.inputs) if embeddings is None else embeddings
        hidden = self.hidden(inputs_embeds=embeddings)
        return hidden[batch.real.to(hidden.device)]

    def logits(self, hidden: Tensor) -> Tensor:
        """Float32 logits of normalised hidden states."""
        return self.capped(self.head(hidden.to(self.head.weight.dtype)).float())

    def capped(self, logits: Tensor) -> Tensor:
        return self.softcap * torch.tanh(logits / self.softcap) if self.softcap else logits

    def fingerprint(self) -> Fingerprint:
        """Of the model as it is now."""
        digest = hashlib.sha256()
        for name, weight in self.network.named_parameters():
            digest.update(name.encode())
            raw = weight.detach().cpu().contiguous().flatten().view(torch.uint8)
            digest.update(raw.numpy().data)
        return Fingerprint(digest.hexdigest(), self.network.config.to_json_string())
