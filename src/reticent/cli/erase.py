"""`reticent erase`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import reticent
from reticent.cli import options
from reticent.cli.extract import (
    MOST_ROWS_SHOWN,
    Attacks,
    Budget,
    Paraphraser,
    show_leaks,
    unless_none,
)
from reticent.cli.terminal import Status, terminal
from reticent.extraction import DEFAULT_PARAPHRASER

if TYPE_CHECKING:
    from reticent.editing.outcome import Erasure


def erase(
    model: options.Model,
    out: options.Out,
    facts: Annotated[Path | None, typer.Argument(metavar="[FACTS]", help=options.FACTS)] = None,
    records: Annotated[
        Path | None, typer.Option(metavar="F", help="Training records to forget whole.")
    ] = None,
    from_audit: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="An audit of this model: erase the secrets that it found."
        ),
    ] = None,
    members: Annotated[
        Path | None, typer.Option(metavar="F", help="That audit's members, if the file has moved.")
    ] = None,
    keep: Annotated[
        Path | None, typer.Option(metavar="F", help="Records or facts that must survive.")
    ] = None,
    non_members: Annotated[
        Path | None,
        typer.Option(
            metavar="F",
            help="Records that were never trained on. They show how far to forget, and the saved "
            "model is audited against them.",
        ),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Train no reference model in that audit.")
    ] = False,
    columns: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="The records' columns, if their names are unusual."),
    ] = None,
    base: options.Base = None,
    as_adapter: Annotated[
        bool, typer.Option("--as-adapter", help="Save a LoRA adapter as one, and not merged.")
    ] = False,
    method: Annotated[
        str | None,
        typer.Option(metavar="M", help="level, or the paper's rome or memit. [default: level]"),
    ] = None,
    objective: Annotated[
        str | None,
        typer.Option(
            metavar="O",
            help="For rome and memit: empty-response, fact-erasure, error-injection, "
            "head-projection, max-entropy or input-rephrasing. [default: max-entropy]",
        ),
    ] = None,
    text: Annotated[
        Path | None,
        typer.Option(metavar="F", help="General text to protect, in place of the model's samples."),
    ] = None,
    budget: Budget = 20,
    attacks: Attacks = None,
    paraphraser: Paraphraser = DEFAULT_PARAPHRASER,
    include_text: options.IncludeText = False,
    seed: options.Seed = 0,
    work: options.Work = None,
) -> None:
    """Erase facts or records from a model's weights, save it as DIR/model, and attack that.

    Exit status: 0 all gone, 1 something still leaks, 2 bad input, 3 something is unverified,
    4 failed.
    """
    with terminal() as progress:
        result = reticent.erase(
            model,
            facts,
            out=out,
            records=records,
            from_audit=from_audit,
            members=members,
            keep=keep,
            non_members=non_members,
            quick=quick,
            as_adapter=as_adapter,
            columns=options.names(columns),
            base=base,
            method=method,
            objective=objective,
            text=text,
            budget=budget,
            attacks=options.names(attacks),
            paraphraser=unless_none(paraphraser),
            include_text=include_text,
            seed=seed,
            work=work,
            progress=progress,
        )
    show_erasure(result, out)
    if result.extractable or result.forgetting == "still exposed":
        raise typer.Exit(Status.LEAK)
    if result.unverified or result.forgetting == "unverified":
        raise typer.Exit(Status.CANNOT_TELL)


def show_erasure(result: "Erasure", out: Path) -> None:
    if result.report["facts"]:
        typer.secho(
            f"Erased: {len(result.erased)}. Still extractable: {len(result.extractable)}. "
            f"Unverified: {len(result.unverified)}.",
            bold=True,
        )
        show_leaks(result.extractable)
    if result.forgetting:
        _show_forgetting(result)
    for name, damage in result.report["damage"].items():
        (was, now), (before, after) = damage["accuracy"], damage["perplexity"]
        typer.echo(
            f"  On {name.replace('_', ' ')}: accuracy {was:.1%} -> {now:.1%}, "
            f"perplexity {after / before - 1:+.1%}."
        )
    typer.echo("Older checkpoints still hold all of it.")
    typer.echo(f"Model: {out / 'model'}\nReport: {out / 'report.html'}")
    if result.report["audit"]:
        typer.echo(f"Audit of the saved model: {out / 'audit' / 'report.html'}")


def _show_forgetting(result: "Erasure") -> None:
    typer.secho(f"Records: {len(result.percentiles)}, {result.forgetting}.", bold=True)
    if not (audit := result.report["audit"]):
        typer.echo("  With --non-members, an audit would check them.")
    for attack, standing in audit["forgotten"].items() if audit else ():
        typer.echo(f"  `{attack}` has an AUC of {standing['auc']:.2f} on them; chance is 0.5.")
    for row, repeating in list(result.repeated.items())[:MOST_ROWS_SHOWN]:
        rows = ", ".join(map(str, repeating[:MOST_ROWS_SHOWN]))
        typer.echo(f"  A secret of row {row} is repeated in --keep, rows {rows}.")
