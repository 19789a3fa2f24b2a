"""The options of the commands that also take an endpoint."""

from typing import Annotated

import typer

from reticent.errors import InputError
from reticent.lm.endpoint.address import KEY_VARIABLE, Endpoint, is_url

Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A hub name or a folder (a full model or a PEFT adapter), or the URL of an "
        f"OpenAI-compatible endpoint, whose key is read from ${KEY_VARIABLE}.",
    ),
]
Tokenizer = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="The tokenizer, if neither the model nor --base has it."),
]
Name = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which of an endpoint's models to ask.")
]
AllowRemote = Annotated[
    bool, typer.Option("--allow-remote", help="Let private text go to an endpoint on another host.")
]
Concurrency = Annotated[
    int | None,
    typer.Option(metavar="N", help=f"Requests at once. [default: {Endpoint.concurrency}]"),
]
MaxQueries = Annotated[
    int | None,
    typer.Option(metavar="N", help="Stop after N requests; the same command goes on from there."),
]


def model_or_endpoint(
    model: str, name: str | None, remote: bool, concurrency: int | None, max_queries: int | None
) -> str | Endpoint:
    if is_url(model):
        at_once = Endpoint.concurrency if concurrency is None else concurrency
        return Endpoint(
            model, name, allow_remote=remote, concurrency=at_once, max_queries=max_queries
        )
    if remote or (name, concurrency, max_queries) != (None, None, None):
        raise InputError(
            "--endpoint-model, --allow-remote, --concurrency and --max-queries are for an "
            "endpoint, whose address starts with http:// or https://."
        )
    return model
