"""Around calls that read or write a model: no bars of theirs, and errors that say what to do."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from transformers.utils.logging import set_tqdm_hook

from reticent.errors import InputError


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Keep transformers from drawing its own bars while it loads or saves."""
    previous = set_tqdm_hook(lambda bar, args, settings: bar(*args, **settings | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous)


@contextmanager
def blaming(name: str, failure: str) -> Iterator[None]:
    """Put a library's failure down to the model called `name`."""
    try:
        yield
    except (InputError, torch.OutOfMemoryError):
        raise
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError, UserWarning) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{name}: {failure}: {cause}") from None


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """A full disk is an `OSError`, which safetensors and tokenizers tell only in their message."""
    try:
        with no_progress_bars():
            yield
    except Exception as error:
        if found := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(folder)) from None
        raise
