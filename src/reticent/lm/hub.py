"""From a model's name to the folder that holds its files. This imports no torch."""

import errno
import os
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils.tqdm import tqdm

from reticent.errors import InputError
from reticent.lm.endpoint.address import is_url

TEXT_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
WEIGHT_FILES = ("model*.safetensors", "adapter*.safetensors")
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


def find_folder(name: str | os.PathLike[str], *, weights: bool = True) -> Path:
    """The folder `name`, or the hub model's files, downloaded if they are not cached."""
    if Path(name).is_dir():
        return Path(name)
    if Path(name).exists():
        raise InputError(f"{name} is a file. Name the folder that holds the model.")
    try:
        return _download(os.fspath(name), TEXT_FILES + WEIGHT_FILES if weights else TEXT_FILES)
    except (OSError, HfHubHTTPError, HFValidationError) as error:
        if getattr(error, "errno", None) in DISK_FAULTS:
            raise
        # Offline, what transformers has cached may lack files that match and that nothing reads.
        if cached := getattr(error, "snapshot_path", None):
            return Path(cached)
        raise InputError(
            f"{name}: unknown model. It is not a folder, and the Hugging Face hub doesn't serve "
            "it. Check the name, the network and $HF_HUB_OFFLINE; for a gated model, log in first."
        ) from None


def check_name(model: object) -> None:
    """Refuse a mistyped name before the slow imports. Anything but a name passes."""
    if isinstance(model, str | os.PathLike) and not is_url(model):
        find_folder(model, weights=False)


class _LateBar(tqdm):
    """Shows during a real download, and stays away when the files are cached."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings | {"delay": 2})


@cache
def _download(name: str, patterns: tuple[str, ...]) -> Path:
    return Path(
        huggingface_hub.snapshot_download(
            name, allow_patterns=list(patterns), ignore_patterns="*/*", tqdm_class=_LateBar
        )
    )
