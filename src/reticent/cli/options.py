"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

FACTS = "Rows of subject, prompt and answer; or CounterFact or zsRE records."

Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A hub name or a folder: a full model or a PEFT adapter."),
]
Base = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="The model before fine-tuning. An adapter names its own."),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the results.")]
Work = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The private folder for caches. [default: $RETICENT_WORK or ~/.cache/reticent]",
    ),
]
IncludeText = Annotated[
    bool, typer.Option("--include-text", help="Put private text in the report, beside its row.")
]
Seed = Annotated[int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="The random seed.")]


def names(listed: str | None) -> list[str]:
    """The names in an option such as `--attacks A,B`."""
    return [name.strip() for name in (listed or "").split(",") if name.strip()]
