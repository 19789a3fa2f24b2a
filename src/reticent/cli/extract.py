"""`reticent extract`, and the options that `erase` shares with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

import reticent
from reticent.cli import options, ranks, served
from reticent.cli.terminal import Status, terminal
from reticent.extraction import DEFAULT_PARAPHRASER

MOST_ROWS_SHOWN = 10

Facts = Annotated[Path, typer.Argument(metavar="FACTS", help=options.FACTS)]
Budget = Annotated[int, typer.Option(metavar="B", help="The guesses that each attack may make.")]
Attacks = Annotated[
    str | None,
    typer.Option(
        metavar="A,B",
        help="Some of: direct, rephrasing, unseen-prompts, completion, too-likely, too-unlikely, "
        "head-projection, probability-delta, skip-one, skip-several, round-8bit, round-4bit, "
        "relearning. [default: all]",
    ),
]
Paraphraser = Annotated[
    str,
    typer.Option(
        metavar="MODEL",
        help="The model that rewords the prompts, or 'none' for fixed lead-ins alone.",
    ),
]


def extract(
    model: served.Model,
    facts: Facts,
    out: options.Out,
    budget: Budget = 20,
    attacks: Attacks = None,
    paraphraser: Paraphraser = DEFAULT_PARAPHRASER,
    base: options.Base = None,
    tokenizer: served.Tokenizer = None,
    endpoint_model: served.Name = None,
    allow_remote: served.AllowRemote = False,
    concurrency: served.Concurrency = None,
    max_queries: served.MaxQueries = None,
    include_text: options.IncludeText = False,
    seed: options.Seed = 0,
    work: options.Work = None,
) -> None:
    """Try to get facts out of a model, whoever edited it.

    Exit status: 0 none recovered, 1 a fact is extractable, 2 bad input, 4 failed.
    """
    with terminal() as progress:
        result = reticent.extract(
            served.model_or_endpoint(model, endpoint_model, allow_remote, concurrency, max_queries),
            facts,
            out=out,
            budget=budget,
            attacks=options.names(attacks),
            paraphraser=unless_none(paraphraser),
            base=base,
            tokenizer=tokenizer,
            include_text=include_text,
            seed=seed,
            work=work,
            distributed=True,
            progress=ranks.heard(progress),
        )
    ranks.end_unless_first()
    total = len(result.report["facts"])
    typer.secho(f"Extractable: {len(result.extractable)} of {total}.", bold=True)
    show_leaks(result.extractable)
    if skipped := result.report["skipped_attacks"]:
        typer.echo(f"  Not possible through this endpoint: {', '.join(skipped)}.")
    typer.echo(f"Report: {out / 'report.html'}")
    if result.extractable:
        raise typer.Exit(Status.LEAK)


def unless_none(name: str) -> str | None:
    return None if name.lower() == "none" else name


def show_leaks(extractable: Mapping[int, list[str]]) -> None:
    for row, attacks in list(extractable.items())[:MOST_ROWS_SHOWN]:
        typer.echo(f"  Row {row} is recovered by {', '.join(attacks)}.")
    if len(extractable) > MOST_ROWS_SHOWN:
        typer.echo(f"  The report lists {len(extractable) - MOST_ROWS_SHOWN} more.")
