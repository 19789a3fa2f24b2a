"""A model that passed the quick checks, and how its weights are read."""

import copy
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel
from torch import nn
from transformers import (
    AutoModelForCausalLM,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.activations import NewGELUActivation

from reticent.errors import InputError
from reticent.lm.guards import blaming, no_progress_bars
from reticent.lm.hardware import free_memory, require_memory
from reticent.lm.model import LanguageModel
from reticent.lm.seeding import borrowed_global_generator, generator_for


@dataclass(frozen=True)
class Checkpoint:
    """Each load gives a fresh copy of the model."""

    name: str
    weights: Path | PreTrainedModel | PeftModel
    config: PreTrainedConfig
    tokenizer: PreTrainedTokenizerBase
    adapter: PeftConfig | None
    base: "Checkpoint | None"  # the model before fine-tuning, if known
    device: torch.device
    rows: int  # of the embeddings once loaded; a base gets those that its fine-tune added

    @property
    def context(self) -> int:
        return self.config.max_position_embeddings

    @cached_property
    def parameters(self) -> int:
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(copy.deepcopy(self.config)).num_parameters()

    def affordable_dtype(self) -> torch.dtype:
        """Float32 where two such copies fit in memory, else bfloat16, which can't overflow."""
        return torch.float32 if 8 * self.parameters < free_memory(self.device) else torch.bfloat16

    def load(self, dtype: torch.dtype = torch.float32) -> LanguageModel:
        """The model, with any adapter merged into its weights."""
        network = self.load_unmerged(dtype)
        if isinstance(network, PeftModel):
            network = merge(network)
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise InputError(f"{self.name}: some weights are NaN or infinite; training diverged.")
        return LanguageModel(network, self.tokenizer)

    def load_unmerged(self, dtype: torch.dtype = torch.float32) -> Any:
        """The network, as a `PeftModel` if it has an adapter."""
        require_memory(self.parameters * dtype.itemsize, self.device, f"Loading {self.name}")
        network: Any
        # peft and resizing draw weights that are overwritten at once.
        seeded = borrowed_global_generator(generator_for("overwritten"), self.device)
        with blaming(self.name, "can't load the weights"), seeded:
            if isinstance(self.weights, Path):
                network = self._read(self.weights, dtype)
            else:
                network = copy.deepcopy(self.weights)
                for weight in network.parameters():  # `to` would round the rotary frequencies too
                    weight.data = weight.data.to(dtype)
            if self.adapter is None and isinstance(network, PeftModel):
                network = network.unload()
            if not isinstance(network, PeftModel):
                _resize(network, self.rows)
        _fuse_gelu(network)
        return network.eval().requires_grad_(False)

    def _read(self, folder: Path, dtype: torch.dtype) -> Any:
        if self.adapter and self.base:
            base = self.base.load(dtype).network
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*missing adapter keys")
                return PeftModel.from_pretrained(base, folder)
        spread: str | torch.device | None = None
        if self.device.type == "cuda":
            spread = "auto" if self.device.index is None else self.device
        with no_progress_bars():
            read: Any = AutoModelForCausalLM.from_pretrained(
                folder,
                dtype=dtype,
                device_map=spread,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        network, loaded = read
        if loaded["missing_keys"]:  # transformers would fill them at random
            raise ValueError(f"{min(loaded['missing_keys'])} is missing")
        return network


def merge(adapted: PeftModel) -> Any:
    """The plain network. A tied head gets its own weights if the adapter changes either side,
    since peft would add each side's change to both."""
    sides = adapted.get_input_embeddings(), adapted.get_output_embeddings()
    embedding, head = (getattr(side, "base_layer", side) for side in sides)
    if sides != (embedding, head) and head.weight is embedding.weight:
        head.weight = nn.Parameter(head.weight.clone(), requires_grad=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Input and output embeddings are no longer tied")
        return adapted.merge_and_unload()


@torch.no_grad()
def _resize(network: Any, rows: int) -> None:
    """A new row is the mean of the others, so its token is never likely. GPT-2's logits lie near
    -100, where a small random row would take nearly all the probability."""
    old = network.get_input_embeddings().num_embeddings
    if rows == old:
        return
    network.resize_token_embeddings(rows, mean_resizing=False)
    for layer in (network.get_input_embeddings(), network.get_output_embeddings()):
        for weight in layer.parameters():
            weight[old:] = weight[:old].mean(0)


def _fuse_gelu(network: nn.Module) -> None:
    """GPT-2 and GPT-J spell their GELU out in eight operations; torch has it as one."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, nn.GELU(approximate="tanh"))
