"""Files that are written whole, and small JSON ones that carry a format version."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from pydantic import BaseModel, ConfigDict

from reticent.errors import InputError

VERSION = 1
StrPath = str | os.PathLike[str]
DRAFTS = ".*.partial"
_DRAFT_SECONDS = 600  # no process that lives takes so long over a small file


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: int = VERSION

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            if (version := int(fields["version"])) == VERSION:
                return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. Copy or make it again.") from None
        raise InputError(
            f"{path} has format version {version}, and this release reads {VERSION}. "
            "Upgrade reticent."
        )

    def write(self, path: Path) -> None:
        """Whole or not at all, in mode 0600. It clears away the drafts of killed processes."""
        remove_older(path.parent.glob(DRAFTS), _DRAFT_SECONDS)
        with whole_file(path) as file:
            file.write(self.model_dump_json().encode())


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """A draft of mode 0600, which replaces `path` once the block ends without an error."""
    handle, draft = tempfile.mkstemp(prefix=".", suffix=".partial", dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def remove_older(paths: Iterable[Path], seconds: float) -> None:
    for path in paths:
        with suppress(FileNotFoundError):  # another process was first
            if time.time() - path.stat().st_mtime > seconds:
                path.unlink()


def require_disk(needed: int, folder: Path, purpose: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{purpose} needs {needed / 1e6:,.0f} MB of disk, and {free / 1e6:,.0f} MB are free. "
            "Free some."
        )
