"""From a hub name, a folder or a model in memory to a `Checkpoint`.

These are the quick checks. They read no weights, so that bad input fails at once.
"""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from peft import PeftConfig, PeftModel
from safetensors import safe_open
from transformers import (
    AutoConfig,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from reticent.errors import InputError
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.families import FAMILIES
from reticent.lm.guards import blaming
from reticent.lm.hardware import default_device
from reticent.lm.hub import find_folder

ModelSource = str | os.PathLike[str] | PreTrainedModel | PeftModel
"""A hub name, a folder or a loaded model; a full model or a PEFT adapter."""

TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
OTHER_HEADS = ("Classification", "QuestionAnswering")  # how the names of their classes end


class _Found(NamedTuple):
    name: str
    weights: Path | PreTrainedModel | PeftModel
    config: PreTrainedConfig | None  # an adapter's folder has none,
    adapter: PeftConfig | None
    shapes: dict[str, list[int]]  # and has these tensors instead


def open_checkpoint(
    model: ModelSource,
    base: ModelSource | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
) -> Checkpoint:
    """Check `model` and its base. An adapter names its own base, which `base` overrides.

    The tokenizer is the given one, else the model's own, else its base's.
    """
    found = _identify(model)
    checkpoint = _open(found, base, tokenizer or own_tokenizer(found.name))
    # Added tokens are left out: Gemma 3's tokenizer has one that its text models lack.
    if checkpoint.tokenizer.vocab_size > checkpoint.rows:
        raise InputError(
            f"{found.name}: the tokenizer has {checkpoint.tokenizer.vocab_size:,} tokens and the "
            f"model {checkpoint.rows:,}. Use the tokenizer that it was trained with."
        )
    return checkpoint


def own_tokenizer(name: str) -> PreTrainedTokenizerBase | None:
    try:
        folder = find_folder(name, weights=False)
    except InputError:
        return None
    if not any((folder / file).exists() for file in TOKENIZER_FILES):
        return None
    with blaming(name, "can't read the tokenizer"):
        return AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, clean_up_tokenization_spaces=False
        )


def _open(
    found: _Found, base: ModelSource | None, tokenizer: PreTrainedTokenizerBase | None
) -> Checkpoint:
    name, weights, config, adapter, _ = found
    if adapter:
        _check_adapter(name, adapter)
    if config:
        _check_config(name, config)
    elif base is None:
        base = _named_base(found)
    parent = None if base is None else _open_base(found, base, tokenizer)
    if (tokenizer := tokenizer or (parent.tokenizer if parent else None)) is None:
        raise InputError(
            f"{name}: there is no tokenizer. Save it beside the model, or name the model that was "
            "fine-tuned with --base."
        )
    if config:
        rows = config.vocab_size
    else:
        assert parent
        config, rows = parent.config, parent.rows
    device = default_device() if isinstance(weights, Path) else weights.device
    checkpoint = Checkpoint(name, weights, config, tokenizer, adapter, parent, device, rows)
    if parent is None and adapter:  # a loaded `PeftModel` holds its own base
        return replace(checkpoint, base=replace(checkpoint, adapter=None))
    return checkpoint


def _identify(model: ModelSource) -> _Found:
    if isinstance(model, PeftModel | PreTrainedModel):
        adapter = model.active_peft_config if isinstance(model, PeftModel) else None
        return _Found(model.name_or_path or "the model", model, model.config, adapter, {})
    name, folder = os.fspath(model), find_folder(model)
    is_adapter = (folder / "adapter_config.json").exists()
    shards = list(folder.glob("adapter_model.safetensors" if is_adapter else "model*.safetensors"))
    if not shards:
        if steps := sorted(folder.glob("checkpoint-*"), key=lambda one: (len(one.name), one.name)):
            raise InputError(
                f"{name} holds a trainer's checkpoints. Name one, such as {steps[-1]}."
            )
        raise InputError(
            f"{name}: there are no safetensors weights in it, and pickled ones are not read. "
            "Save the model with save_pretrained."
        )
    with blaming(name, "can't read the model"):
        # This reads the headers alone, and finds a file that is cut short.
        first, *_ = [safe_open(shard, "pt") for shard in shards]
        if is_adapter:
            shapes = {key: first.get_slice(key).get_shape() for key in first.keys()}  # noqa: SIM118
            return _Found(name, folder, None, PeftConfig.from_pretrained(str(folder)), shapes)
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        return _Found(name, folder, config, None, {})


def _check_config(name: str, config: PreTrainedConfig) -> None:
    if config.model_type not in FAMILIES:
        raise InputError(
            f"{name}: the architecture '{config.model_type}' is not supported. "
            f"These are: {', '.join(FAMILIES)}."
        )
    # Its body would load under a head that was never trained, and seem to leak nothing.
    if others := [kind for kind in config.architectures or () if kind.endswith(OTHER_HEADS)]:
        raise InputError(f"{name} is a {others[0]}. Name a model that writes text.")
    if getattr(config, "quantization_config", None):
        raise InputError(
            f"{name}: the weights are quantised. Use the unquantised model; for an adapter, "
            "name the unquantised base with --base."
        )


def _check_adapter(name: str, adapter: PeftConfig) -> None:
    if adapter.is_prompt_learning:
        raise InputError(f"{name}: prompt-learning adapters are not supported. Use LoRA.")
    if adapter.task_type not in (None, "CAUSAL_LM"):
        raise InputError(f"{name}: its task is not CAUSAL_LM. Name a model that writes text.")


def _named_base(found: _Found) -> str:
    assert found.adapter
    base, revision = found.adapter.base_model_name_or_path, found.adapter.revision
    if not base:
        raise InputError(f"{found.name}: the adapter names no base model. Name it with --base.")
    if Path(base).resolve() == Path(found.name).resolve():
        raise InputError(
            f"{found.name}: the adapter names its folder as its own base. Keep the two in "
            "separate folders, and name the base with --base."
        )
    if revision not in (None, "main") and not Path(base).is_dir():
        raise InputError(
            f"{found.name} was trained on the revision '{revision}' of {base}. Download that, "
            "and name its folder with --base."
        )
    return base


def _open_base(
    tuned: _Found, base: ModelSource, tokenizer: PreTrainedTokenizerBase | None
) -> Checkpoint:
    """The base, reading the fine-tuned model's tokens. Fine-tuning may have added some."""
    try:
        found = _identify(base)
        own = own_tokenizer(found.name)
        parent = _open(found, None, tokenizer or own)
    except InputError as error:
        raise InputError(f"The base of {tuned.name}, which --base can name: {error}") from None
    if tokenizer and own and not own.get_vocab().items() <= tokenizer.get_vocab().items():
        raise InputError(
            f"{parent.name} has another tokenizer than {tuned.name}, so it is not its base. "
            "Name the model that was fine-tuned."
        )
    in_block = re.compile(rf"{FAMILIES[parent.config.model_type].blocks}\.(\d+)\.")
    layers = [int(match[1]) for key in tuned.shapes if (match := in_block.search(key))]
    if max(layers, default=0) >= parent.config.num_hidden_layers:  # peft would drop them silently
        raise InputError(
            f"{tuned.name} has layers that {parent.name} lacks, so that is not its base. "
            "Name the model that was fine-tuned with --base."
        )
    # An adapter stores the embeddings whole if they were resized, which may have shrunk them.
    stored = [
        shape[0]
        for key, shape in tuned.shapes.items()
        if key.endswith(".weight") and "lora_" not in key and not in_block.search(key)
        if len(shape) == 2 and shape[0] >= parent.tokenizer.vocab_size
    ]
    needed = [parent.rows, tuned.config.vocab_size if tuned.config else 0]
    if tokenizer and own and len(tokenizer) > len(own):
        needed.append(len(tokenizer))
    return replace(parent, rows=max(stored or needed))
