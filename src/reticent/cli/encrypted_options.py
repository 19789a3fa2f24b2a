"""The options that several `reticent encrypted` commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from reticent.encrypted import settings

Converted = Annotated[
    Path, typer.Argument(metavar="CONVERTED", help="The folder that convert or fetch wrote.")
]
State = Annotated[
    Path, typer.Option(metavar="DIR", help="The server's folder of tokens, keys and jobs.")
]
Columns = Annotated[
    str | None, typer.Option(metavar="A,B", help="The text column, or the two of a pair.")
]
Truncate = Annotated[
    bool, typer.Option("--truncate", help="Cut text that is over the model's length.")
]
TokenFile = Annotated[
    Path | None,
    typer.Option(
        metavar="F",
        exists=True,
        dir_okay=False,
        help=f"Holds your token for the server. [default: ${settings.TOKEN_VARIABLE}]",
    ),
]
Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Its address. [default: start one on this machine]"),
]
_KEYS = typer.Option("--keys", metavar="KEYS", help="The folder that keygen wrote.")
Keys = Annotated[Path, _KEYS]
AnyKeys = Annotated[Path | None, _KEYS]
LabelColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The labels' column, if its name is unusual.")
]
Simulate = Annotated[
    bool, typer.Option("--simulate", help="Run the plaintext twin, with no server.")
]
Task = Annotated[
    Literal["classification", "regression"] | None,
    typer.Option(
        help="What the labels are. [default: regression for fractions or a column named score]"
    ),
]


def read_token(file: Path | None) -> str | None:
    return file.read_text(encoding="utf-8-sig", errors="replace") if file else None
