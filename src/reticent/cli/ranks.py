"""Under `torchrun` or `accelerate launch`, the first rank alone shows progress and the result."""

import os

import typer

from reticent.progress import SILENT, Progress


def heard(progress: Progress) -> Progress:
    return progress if _is_first() else SILENT


def end_unless_first() -> None:
    """With status 0: on any other, the launcher would stop the first before its report is out."""
    if not _is_first():
        raise typer.Exit


def _is_first() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) == 1 or os.environ.get("RANK", "0") == "0"
