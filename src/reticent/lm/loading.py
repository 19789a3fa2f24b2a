"""From a hub name, a folder or a model in memory to a `LanguageModel` of our own.

`open_checkpoint` does the quick checks and reads no weights, so that bad input fails at once.
"""

import copy
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils.tqdm import tqdm
from peft import PeftConfig, PeftModel
from safetensors import SafetensorError, safe_open
from torch import nn
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.activations import NewGELUActivation
from transformers.utils.logging import set_tqdm_hook

from reticent.errors import InputError
from reticent.lm.families import FAMILIES
from reticent.lm.hardware import default_device, free_memory, require_memory
from reticent.lm.model import LanguageModel
from reticent.lm.seeding import borrowed_global_generator, generator_for

ModelSource = str | os.PathLike[str] | PreTrainedModel | PeftModel
"""A hub name, a folder or a loaded model; a full model or a PEFT adapter."""

HUB_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "model*.safetensors", "adapter*.safetensors"]
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")


@dataclass(frozen=True)
class Checkpoint:
    """A model that passed the quick checks. Each load gives a fresh copy of it."""

    name: str
    weights: Path | PreTrainedModel | PeftModel
    config: PreTrainedConfig
    tokenizer: PreTrainedTokenizerBase
    adapter: PeftConfig | None
    base: "Checkpoint | None"  # the model before fine-tuning, if known
    device: torch.device
    added_tokens: bool = False  # the tokenizer is that of a fine-tune, which added some

    @property
    def context(self) -> int:
        return self.config.max_position_embeddings

    @property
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
            network = network.merge_and_unload()
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise InputError(f"{self.name}: some weights are NaN or infinite; training diverged.")
        return LanguageModel(network, self.tokenizer)

    def load_unmerged(self, dtype: torch.dtype = torch.float32) -> Any:
        """The network, as a `PeftModel` if it has an adapter."""
        require_memory(self.parameters * dtype.itemsize, self.device, f"Loading {self.name}")
        network: Any
        seeded = borrowed_global_generator(generator_for("added tokens"), self.device)
        with _blaming(self.name, "can't load the weights"), seeded:
            if isinstance(self.weights, Path):
                network = self._read(self.weights, dtype)
            else:
                network = copy.deepcopy(self.weights).to(dtype)
            if self.adapter is None and isinstance(network, PeftModel):
                network = network.unload()
            rows = network.get_input_embeddings().num_embeddings
            if self.added_tokens and len(self.tokenizer) > rows:
                network.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)
        _fuse_gelu(network)
        return network.eval().requires_grad_(False)

    def _read(self, folder: Path, dtype: torch.dtype) -> Any:
        if self.adapter and self.base:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*missing adapter keys")
                return PeftModel.from_pretrained(self.base.load(dtype).network, folder)
        spread = (
            ("auto" if self.device.index is None else self.device)
            if self.device.type == "cuda"
            else None
        )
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


def open_checkpoint(
    model: ModelSource,
    base: ModelSource | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
) -> Checkpoint:
    """Check `model` and its base. An adapter names its own base, which `base` overrides.

    The tokenizer is the given one, else the model's own, else its base's.
    """
    name, weights, config, adapter = _identify(model)
    if adapter and adapter.is_prompt_learning:
        raise InputError(f"{name}: prompt-learning adapters are not supported. Use LoRA.")
    own = tokenizer or own_tokenizer(name)
    if base is None and adapter and isinstance(weights, Path):
        base = adapter.base_model_name_or_path
        if not base:
            raise InputError(f"{name}: the adapter names no base model. Name it with --base.")
    parent = _open_base(name, base, own) if base is not None else None
    if (tokenizer := own or (parent.tokenizer if parent else None)) is None:
        raise InputError(f"{name}: there is no tokenizer. Save it beside the model.")
    if config is None:
        assert parent
        config = parent.config
    if config.model_type not in FAMILIES:
        raise InputError(
            f"{name}: the architecture '{config.model_type}' is not supported. "
            f"These are: {', '.join(FAMILIES)}."
        )
    if getattr(config, "quantization_config", None):
        raise InputError(
            f"{name}: the weights are quantised. Use the unquantised model; for an adapter, "
            "name the unquantised base with --base."
        )
    device = default_device() if isinstance(weights, Path) else weights.device
    checkpoint = Checkpoint(name, weights, config, tokenizer, adapter, parent, device)
    if parent is None and adapter:  # a loaded `PeftModel` holds its own base
        return replace(checkpoint, base=replace(checkpoint, adapter=None))
    return checkpoint


def find_folder(name: str | os.PathLike[str]) -> Path:
    """The folder `name`, or the hub model's files, downloaded if they are not cached."""
    if Path(name).is_dir():
        return Path(name)
    try:
        return _download(os.fspath(name))
    except (OSError, HfHubHTTPError, HFValidationError):
        raise InputError(
            f"{name}: unknown model. It is not a folder, and the Hugging Face hub doesn't serve "
            "it. Check the name and the network; for a gated model, log in first."
        ) from None


class _LateBar(tqdm):
    """Shows during a real download, and stays away when the files are cached."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings | {"delay": 2})


@cache
def _download(name: str) -> Path:
    return Path(
        huggingface_hub.snapshot_download(
            name, allow_patterns=HUB_FILES, ignore_patterns="*/*", tqdm_class=_LateBar
        )
    )


def _identify(
    model: ModelSource,
) -> tuple[str, Path | PreTrainedModel | PeftModel, PreTrainedConfig | None, PeftConfig | None]:
    if isinstance(model, PeftModel | PreTrainedModel):
        adapter = model.active_peft_config if isinstance(model, PeftModel) else None
        return model.name_or_path or "the model", model, model.config, adapter
    name, folder = os.fspath(model), find_folder(model)
    is_adapter = (folder / "adapter_config.json").exists()
    shards = list(folder.glob("adapter_model.safetensors" if is_adapter else "model*.safetensors"))
    if not shards:
        raise InputError(
            f"{name}: there are no safetensors weights in it, and pickled ones are not read. "
            "Save the model with save_pretrained."
        )
    with _blaming(name, "can't read the model"):
        for shard in shards:
            safe_open(shard, "pt")  # reads the header alone, and finds a file cut short
        if is_adapter:
            return name, folder, None, PeftConfig.from_pretrained(str(folder))
        return name, folder, AutoConfig.from_pretrained(folder, trust_remote_code=False), None


def own_tokenizer(name: str) -> PreTrainedTokenizerBase | None:
    try:
        folder = find_folder(name)
    except InputError:
        return None
    if not any((folder / file).exists() for file in TOKENIZER_FILES):
        return None
    with _blaming(name, "can't read the tokenizer"):
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def _open_base(
    name: str, base: ModelSource, tokenizer: PreTrainedTokenizerBase | None
) -> Checkpoint:
    """The base, reading the fine-tuned model's tokens. Fine-tuning may have added some."""
    try:
        own = own_tokenizer(_identify(base)[0])
        parent = open_checkpoint(base, tokenizer=tokenizer or own)
    except InputError as error:
        raise InputError(f"The base of {name}, which --base can name: {error}") from None
    if tokenizer and own and not own.get_vocab().items() <= tokenizer.get_vocab().items():
        raise InputError(
            f"{parent.name} has another tokenizer than {name}, so it is not its base. "
            "Name the model that was fine-tuned."
        )
    return replace(parent, added_tokens=bool(tokenizer and own and len(tokenizer) > len(own)))


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Keep transformers from drawing its own bars while it loads or saves."""
    previous = set_tqdm_hook(lambda bar, args, settings: bar(*args, **settings | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous)


@contextmanager
def _blaming(name: str, failure: str) -> Iterator[None]:
    try:
        yield
    except (InputError, torch.OutOfMemoryError):
        raise
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError, UserWarning) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{name}: {failure}: {cause}") from None


def _fuse_gelu(network: nn.Module) -> None:
    """GPT-2 and GPT-J spell their GELU out in eight operations; torch has it as one."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, nn.GELU(approximate="tanh"))
