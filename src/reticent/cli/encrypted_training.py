"""`reticent encrypted train`, `adapters` and `delete`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from reticent import encrypted
from reticent.cli import options
from reticent.cli.encrypted_options import (
    AnyKeys,
    Columns,
    Converted,
    Keys,
    LabelColumn,
    Server,
    Simulate,
    Task,
    TokenFile,
    Truncate,
    read_token,
)
from reticent.cli.terminal import terminal
from reticent.encrypted import settings
from reticent.errors import InputError

_NAME = typer.Option(metavar="NAME", help="The adapter's name. The server never learns it.")


def train(
    converted: Converted,
    examples: Annotated[Path, typer.Argument(metavar="F", help="Labelled texts or pairs.")],
    keys: AnyKeys = None,
    adapter: Annotated[str | None, _NAME] = None,
    layers: Annotated[
        Literal["last", "all", "none"],
        typer.Option(help="Those that get LoRA. A new head is always trained."),
    ] = "last",
    steps: Annotated[
        int, typer.Option(metavar="N", help="Each takes one batch.")
    ] = settings.TRAINING_STEPS,
    batch: Annotated[int, typer.Option(metavar="N", help="A power of two.")] = settings.BATCH,
    rate: Annotated[
        float | None,
        typer.Option(
            metavar="X", help="The highest learning rate. [default: by --steps and --batch]"
        ),
    ] = None,
    rank: Annotated[int, typer.Option(metavar="N", help="Of LoRA.")] = settings.RANK,
    decay: Annotated[float, typer.Option(metavar="X", help="Of the weights.")] = settings.DECAY,
    seed: options.Seed = 0,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Replace an adapter of this name, if this one is good."),
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="End after the upload. The server goes on.")
    ] = False,
    server: Server = None,
    token_file: TokenFile = None,
    simulate: Simulate = False,
    held_out: Annotated[
        Path | None,
        typer.Option(metavar="F", help="With --simulate: labelled rows to score it on."),
    ] = None,
    columns: Columns = None,
    label_column: LabelColumn = None,
    task: Task = None,
    truncate: Truncate = False,
) -> None:
    """Fine-tune an adapter on labelled texts, under encryption.

    The adapter stays on the server, encrypted. After an interruption, the same command resumes.
    Exit status: 0 done, 2 bad input or a run that left its range, 4 failed.
    """
    given: dict[str, Any] = {"layers": layers, "steps": steps, "batch": batch, "rate": rate}
    given |= {"rank": rank, "decay": decay, "seed": seed, "replace": replace, "task": task}
    given |= {"columns": options.names(columns), "label_column": label_column, "truncate": truncate}
    with terminal() as progress:
        if simulate:
            trial = encrypted.simulate_training(
                converted,
                examples,
                keys=keys,
                adapter=adapter,
                held_out=held_out,
                progress=progress,
                **given,
            )
        elif keys is None or adapter is None:
            raise InputError("Name your keys with --keys and the --adapter, or pass --simulate.")
        elif held_out:
            raise InputError("--held-out needs --simulate. Judge a real adapter with `predict`.")
        else:
            client = encrypted.Client(
                converted, keys, server=server, token=read_token(token_file), progress=progress
            )
            trained = client.train(examples, adapter, wait=not detach, **given)
    if simulate:
        _show_losses(trial.losses)
        for name, share in trial.ranges.items():
            typer.echo(f"It used {share:.0%} of the range of {name}.")
        for name, value in trial.quality.items():
            typer.echo(f"{name.capitalize()}, held out, simulated: {value:.3f}")
        saved = (
            f"The adapter {adapter} serves `predict --simulate`."
            if keys and adapter
            else "Nothing is saved."
        )
        typer.echo(f"Simulated in plaintext. {saved}")
    elif trained.state == "done":
        typer.echo(f"Trained under encryption. Use it with `predict --adapter {adapter}`.")
    else:
        typer.echo("The server has all it needs. `reticent encrypted adapters` shows its progress.")


def adapters(
    converted: Converted,
    keys: Keys,
    adapter: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show only this one, with its loss curve.")
    ] = None,
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """List your adapters, with their progress and the disk that they and their examples take."""
    with terminal():
        client = encrypted.Client(converted, keys, server=server, token=read_token(token_file))
        found = [a for a in client.adapters() if adapter in (None, a.name)]
        if adapter and not found:
            raise InputError(f"These keys have no adapter named {adapter} on this server.")
    for a in found:
        typer.echo(f"{a.name}: {a.state}, {a.step:,} of {a.steps:,} steps, {a.disk / 1e6:,.0f} MB.")
        if a.problem:
            typer.echo(a.problem)
        if adapter:
            _show_losses(a.losses)
    if not found:
        typer.echo("There are no adapters.")


def delete(
    converted: Converted,
    keys: Keys,
    adapter: Annotated[str, _NAME],
    server: Server = None,
    token_file: TokenFile = None,
) -> None:
    """Remove an adapter and its examples from the server, and stop its training."""
    with terminal():
        encrypted.Client(converted, keys, server=server, token=read_token(token_file)).delete(
            adapter
        )
    typer.echo(f"Deleted {adapter}.")


def _show_losses(losses: dict[int, float]) -> None:
    for step, loss in losses.items():
        typer.echo(f"Step {step:,}: loss {loss:.3f}")


COMMANDS = train, adapters, delete
