"""Progress and errors on the terminal, and the exit status."""

import atexit
import gc
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import rich.progress
import typer
from rich.console import Console

from reticent.errors import InputError
from reticent.progress import Progress

DEBUG_VARIABLE = "RETICENT_DEBUG"


class Status(IntEnum):
    DONE = 0
    LEAK = 1
    BAD_INPUT = 2
    CANNOT_TELL = 3
    FAILED = 4  # a crash must not pass for a finding


class TerminalProgress(Progress):
    """A bar for the current stage on a terminal; in a log, a line for each stage."""

    def __init__(self, bars: rich.progress.Progress) -> None:
        self.bars = bars
        self.task = bars.add_task("", visible=False)
        self.stage = ""

    def note(self, message: str) -> None:
        self.bars.console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def advance(self, stage: str, done: int, total: int) -> None:
        if stage != self.stage or done == 0:
            self.bars.reset(self.task, description=stage, visible=True)
        if stage != self.stage and self.bars.disable:
            self.note(f"{stage} ...")
        self.stage = stage
        self.bars.update(self.task, completed=done, total=total)


@contextmanager
def terminal() -> Iterator[Progress]:
    """Show progress on standard error, and turn a failure into its message and exit status."""
    gc.set_threshold(50_000)  # collections would take a fifth of the time of importing torch
    atexit.register(gc.freeze)  # and those at exit a second
    console = Console(stderr=True)
    bars = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    try:
        with bars:
            yield TerminalProgress(bars)
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(Status.BAD_INPUT) from None
    except OSError as error:
        typer.echo(f"Error: {error}. The same command resumes from the finished stages.", err=True)
        raise typer.Exit(Status.FAILED) from None
    except typer.Exit:
        raise
    except Exception as error:  # its message could hold private text
        frames = "".join(traceback.format_tb(error.__traceback__))
        typer.echo(f"{frames}Error: reticent failed with {type(error).__name__}.", err=True)
        if os.environ.get(DEBUG_VARIABLE):
            traceback.print_exc()
        else:
            typer.echo(f"{DEBUG_VARIABLE}=1 shows the message, which may be private.", err=True)
        raise typer.Exit(Status.FAILED) from None
