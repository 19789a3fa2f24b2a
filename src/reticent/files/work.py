"""The private work folder: the key for hashes of private input, and cached results."""

import hmac
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from torch import Tensor

from reticent.errors import InputError
from reticent.files.outputs import new_file

CACHE_VERSION = 1  # raise it when the same key would give another result


class WorkFolder:
    """A folder of mode 0700: `path`, or `$RETICENT_WORK`, or `~/.cache/reticent`."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("RETICENT_WORK") or Path.home() / ".cache/reticent")
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(self.path.iterdir()):
            self.path.chmod(0o700)
        if os.name == "posix" and self.path.stat().st_mode & 0o077:
            raise InputError(
                f"The work folder {self.path} is open to other users, and it would hold private "
                "data. Name a new folder, or run chmod 700 on it."
            )
        if not (self.path / "key").exists():
            self._create("key", secrets.token_bytes(32))
        self._key = (self.path / "key").read_bytes()

    def digest(self, *parts: object) -> str:
        """A keyed hash of the parts' `repr`: without the key, nobody can test a guess against it.

        Pass plain values. The `repr` of an array or a tensor leaves out most of it.
        """
        return hmac.digest(self._key, repr(parts).encode(), "sha256").hex()

    def cached(self, key: object, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """The tensors stored under `key`, computed first if there are none."""
        name = f"{self.digest(CACHE_VERSION, key)}.safetensors"
        if not (self.path / name).exists():
            tensors = {label: tensor.cpu().contiguous() for label, tensor in compute().items()}
            self._create(name, safetensors.torch.save(tensors, {"version": str(CACHE_VERSION)}))
        return safetensors.torch.load_file(self.path / name)

    def _create(self, name: str, content: bytes) -> None:
        """Of two runs that race, the first wins."""
        with suppress(FileExistsError):
            new_file(self.path / name, content, self.path / "drafts")
