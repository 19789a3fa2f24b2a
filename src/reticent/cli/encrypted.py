"""`reticent encrypted`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from reticent import encrypted
from reticent.cli import encrypted_training, options
from reticent.cli.encrypted_options import (
    AnyKeys,
    Columns,
    Converted,
    LabelColumn,
    Server,
    Simulate,
    State,
    Task,
    TokenFile,
    Truncate,
    read_token,
)
from reticent.cli.terminal import Status, terminal
from reticent.encrypted import settings
from reticent.errors import InputError

app = typer.Typer(
    help="Classify, and train on, text that the server never sees.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_ROWS_SHOWN = 20


@app.command()
def convert(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A BERT: a hub name or a folder.")],
    text: Annotated[
        Path, typer.Option(metavar="F", help="Unlabelled texts or pairs, like the clients' own.")
    ],
    out: Annotated[Path, typer.Option(metavar="CONVERTED", help="A new folder for the model.")],
    train: Annotated[
        Path | None, typer.Option(metavar="F", help="Labelled texts or pairs to fine-tune on.")
    ] = None,
    max_tokens: Annotated[
        int, typer.Option(metavar="N", help="The longest text. Every text costs as much.")
    ] = settings.MAX_TOKENS,
    truncate: Truncate = False,
    columns: Columns = None,
    train_columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="Those of --train, if they are others.")
    ] = None,
    label_column: LabelColumn = None,
    task: Task = None,
    steps: Annotated[
        int, typer.Option(metavar="N", min=1, help="Steps of distillation.")
    ] = settings.STEPS,
    min_agreement: Annotated[
        float, typer.Option(metavar="SHARE", help="Refuse a classifier that agrees less.")
    ] = settings.MIN_AGREEMENT,
    memory: Annotated[
        float | None,
        typer.Option(metavar="GIB", help="The server's memory. [default: this machine's]"),
    ] = None,
    seed: options.Seed = 0,
    work: options.Work = None,
) -> None:
    """Turn a BERT into a model that runs on ciphertexts.

    The server's owner runs this, in plaintext. Give it only text that the server may see.
    """
    with terminal() as progress:
        manifest = encrypted.convert(
            model,
            text,
            out=out,
            train=train,
            max_tokens=max_tokens,
            truncate=truncate,
            columns=options.names(columns),
            train_columns=options.names(train_columns),
            label_column=label_column,
            task=task,
            steps=steps,
            min_agreement=min_agreement,
            memory=memory,
            seed=seed,
            work=work,
            progress=progress,
        ).manifest
    compared = "answers" if manifest.task and not train else "first-token states (cosine)"
    names = {"agreement": f"Agreement with the original's {compared}"}
    for name, value in manifest.quality.items():
        typer.echo(f"{names.get(name, name.capitalize())}, held out, simulated: {value:.3f}")
    if not manifest.task:
        typer.echo("The model has no head, so it predicts only with a client's adapter.")
    typer.echo(f"Model: {out}")


@app.command()
def serve(
    converted: Converted,
    state: State,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a certificate.")
    ] = settings.HOST,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 picks a free one.")
    ] = settings.PORT,
    certificate: Annotated[Path | None, typer.Option(metavar="F", help="For TLS, as PEM.")] = None,
    private_key: Annotated[Path | None, typer.Option(metavar="F", help="Its key, as PEM.")] = None,
    memory: Annotated[
        float | None,
        typer.Option(metavar="GIB", help="The most that a job may take. [default: what is free]"),
    ] = None,
) -> None:
    """Run the model on clients' ciphertexts, over HTTP."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("reticent").setLevel(logging.INFO)
    with terminal() as progress:
        encrypted.serve(
            converted,
            state,
            host=host,
            port=port,
            certificate=certificate,
            private_key=private_key,
            memory=memory,
            progress=progress,
        )


@app.command()
def token(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name for the client.")],
    state: State,
    replace: Annotated[bool, typer.Option("--replace", help="Withdraw its old token.")] = False,
) -> None:
    """Admit a client to a server, and print its token."""
    with terminal():
        issued = encrypted.issue_token(state, name, replace=replace)
    typer.echo(issued)


@app.command()
def fetch(
    server: Annotated[str, typer.Argument(metavar="URL", help="The server's address.")],
    out: Annotated[Path, typer.Option(metavar="CONVERTED", help="A new folder for the model.")],
    token_file: TokenFile = None,
) -> None:
    """Get a server's tokenizer, embeddings and plan."""
    with terminal():
        plan = encrypted.fetch(server, out, token=read_token(token_file)).manifest.plan.describe()
    typer.echo(f"{plan}\nModel: {out}")


@app.command()
def keygen(
    converted: Converted,
    out: Annotated[Path, typer.Option(metavar="KEYS", help="A new folder for the keys.")],
    train: Annotated[
        bool, typer.Option("--train", help="Add the bootstrapping keys, which adapters need.")
    ] = False,
) -> None:
    """Show the plan, and make a client's keys for this model."""
    with terminal() as progress:
        encrypted.keygen(converted, out, train=train, progress=progress)
    typer.echo(f"Keys: {out}. Keep this folder to yourself.")


@app.command()
def predict(
    converted: Converted,
    texts: Annotated[Path, typer.Argument(metavar="F", help="The texts or pairs to classify.")],
    out: Annotated[Path, typer.Option(metavar="F", help="A new CSV file: row, label, score.")],
    keys: AnyKeys = None,
    adapter: Annotated[
        str | None, typer.Option(metavar="NAME", help="One that train made.")
    ] = None,
    server: Server = None,
    token_file: TokenFile = None,
    simulate: Simulate = False,
    columns: Columns = None,
    truncate: Truncate = False,
) -> None:
    """Classify texts under encryption.

    Files are JSONL, JSON, CSV, TSV, Parquet or plain lines. Exit status: 0 done, 2 bad input,
    3 some rows got no label, 4 failed.
    """
    named = options.names(columns)
    with terminal() as progress:
        if simulate:
            found = encrypted.simulate(
                converted,
                texts,
                keys=keys,
                adapter=adapter,
                columns=named,
                truncate=truncate,
                out=out,
            )
        elif keys is None:
            raise InputError("Name your keys with --keys, or pass --simulate.")
        else:
            client = encrypted.Client(
                converted, keys, server=server, token=read_token(token_file), progress=progress
            )
            found = client.predict(
                texts, adapter=adapter, columns=named, truncate=truncate, out=out
            )
    refused = [prediction for prediction in found if prediction.out_of_range]
    for prediction in refused[:_ROWS_SHOWN]:
        cause = f"it left the range of {prediction.out_of_range}, so it has no label"
        typer.echo(f"{texts}, row {prediction.row}: {cause}.", err=True)
    if len(refused) > _ROWS_SHOWN:
        typer.echo(f"So did {len(refused) - _ROWS_SHOWN:,} more rows.", err=True)
    how = "simulated in plaintext" if simulate else "under encryption"
    typer.echo(f"Labelled {len(found) - len(refused):,} of {len(found):,} rows, {how}: {out}")
    if refused:
        raise typer.Exit(Status.CANNOT_TELL)


for command in encrypted_training.COMMANDS:
    app.command()(command)


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")] = Path(
        "reticent-demo-encrypted"
    ),
) -> None:
    """Convert BERT-Tiny on made-up reviews, and classify one sentence under encryption."""
    from reticent.encrypted.demo import SENTENCE, run_demo

    with terminal() as progress:
        prediction = run_demo(out, progress)
    if prediction.out_of_range:
        typer.echo(f"The sentence left the range of {prediction.out_of_range}.", err=True)
        raise typer.Exit(Status.CANNOT_TELL)
    typer.echo(f'"{SENTENCE}" is {prediction.label} ({prediction.score}).')
    typer.echo(f"The server saw only ciphertexts, at 128-bit security. Its model and keys: {out}")
