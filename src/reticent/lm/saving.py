"""Writing a model as a folder that plain transformers or peft loads."""

from pathlib import Path

import torch
from peft import PeftModel
from transformers import PreTrainedTokenizerBase

from reticent.lm.checkpoint import Checkpoint
from reticent.lm.guards import writing
from reticent.lm.model import LanguageModel


def stored_dtype(checkpoint: Checkpoint) -> torch.dtype:
    """The checkpoint's own precision; for an adapter float32, as less can round it away."""
    if checkpoint.adapter:
        return torch.float32
    if isinstance(checkpoint.weights, Path):
        return checkpoint.config.dtype or torch.float32  # type: ignore[return-value]
    return checkpoint.weights.dtype


def save(model: LanguageModel, folder: Path, dtype: torch.dtype) -> None:
    """Convert `model` to `dtype`, in place, and write it with its tokenizer."""
    with writing(folder):
        model.network.to(dtype).save_pretrained(folder)
        model.tokenizer.save_pretrained(folder)


def save_adapter(adapted: PeftModel, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """The active adapter alone: any other may be an older copy, which still holds everything."""
    name = adapted.active_adapter
    with writing(folder):
        adapted.save_pretrained(str(folder), selected_adapters=[name])
        tokenizer.save_pretrained(folder)
    if name != "default":  # peft has put it in a folder of that name
        for file in list((folder / name).iterdir()):
            file.rename(folder / file.name)
        (folder / name).rmdir()
