"""Outputs that appear whole or not at all, and never replace anything."""

import errno
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from reticent.errors import InputError


def check_free(out: str | os.PathLike[str]) -> Path:
    """Refuse, before the long work, a place that `new_folder` could not fill."""
    path = Path(out).resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{out} already exists, and nothing is overwritten. Name a new folder.")
    parent = next(folder for folder in path.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{out} can't be made: {parent} is not a folder that you can write to.")
    return path


@contextmanager
def new_folder(out: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft folder, which takes the name `out` once the block ends without an error."""
    path = check_free(out)
    with _draft(path.parent, path.name) as draft:
        draft.mkdir()
        yield draft
        for file in draft.rglob("*"):
            if file.is_file():
                _sync(file)
        draft.rename(path)  # fails if another run has filled `path` in the meantime


def new_file(out: str | os.PathLike[str], content: bytes, drafts: Path | None = None) -> None:
    """Write a file of mode 0600, or raise `FileExistsError`.

    `drafts` is a folder on the same disk for all drafts. By default each lies beside its file.
    """
    path = Path(out)
    with _draft(drafts or path.parent, "file" if drafts else path.name) as draft:
        draft.touch(mode=0o600)
        draft.write_bytes(content)
        _sync(draft)
        os.link(draft, path)


@contextmanager
def _draft(folder: Path, name: str) -> Iterator[Path]:
    """A free path in a private folder, which is locked while in use.

    A killed run leaves its draft, which may hold a key or private text. The next one removes it.
    """
    for other in folder.glob(f".{glob.escape(name)}.{'?' * 8}.partial"):
        with suppress(OSError):  # which a held lock raises too
            if (other / "draft").exists():  # else its owner may be just about to lock it
                with FileLock(other / "lock", blocking=False):
                    shutil.rmtree(other, ignore_errors=True)
    own = folder / f".{name}.{secrets.token_hex(4)}.partial"
    own.mkdir(mode=0o700, parents=True)
    try:
        with FileLock(own / "lock"):
            yield own / "draft"
    except OSError as error:
        if error.errno == errno.ENOSPC and not error.filename:  # say which disk
            error.filename = str(folder)
        raise
    finally:
        shutil.rmtree(own, ignore_errors=True)


def _sync(file: Path) -> None:
    """Without it, a power cut could leave the name in place and the content empty."""
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())
