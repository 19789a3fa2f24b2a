"""`reticent audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import reticent
from reticent.cli import options, ranks, served
from reticent.cli.terminal import Status, terminal
from reticent.membership.settings import SpvSettings

if TYPE_CHECKING:
    from reticent.membership.results import AuditResult


def audit(
    model: served.Model,
    members: Annotated[Path, typer.Option(metavar="F", help="Records that it was trained on.")],
    out: options.Out,
    non_members: Annotated[
        Path | None,
        typer.Option(
            metavar="F",
            help="Records like those, which it was never trained on. Without them, only recital "
            "is tested.",
        ),
    ] = None,
    similar: Annotated[
        Path | None,
        typer.Option(metavar="F", help="Further unseen records, which strengthen the references."),
    ] = None,
    candidates: Annotated[
        Path | None,
        typer.Option(metavar="F", help="Records of unknown membership, to get a p-value each."),
    ] = None,
    base: options.Base = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="The text or chat column, or prompt and completion."),
    ] = None,
    attacks: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="'default' is queries, weights, loss, zlib, min-k, min-k++, ratio, ez-mia, wbc, "
            "lira and spv-reference. 'all' adds the slow spv, spv-variation, spv-semantic, "
            "spv-semantic-variation and neighbourhood.",
        ),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Train no reference model.")] = False,
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="Audit N random members and N non-members.")
    ] = None,
    max_tokens: Annotated[
        int, typer.Option(metavar="N", help="Cut longer records, as training did.")
    ] = 1024,
    fail_above: Annotated[
        float | None,
        typer.Option(
            metavar="TPR",
            min=0,
            max=1,
            help="Exit with 1 if queries or weights picks out a larger share at 1% FPR.",
        ),
    ] = None,
    pairs: Annotated[
        int, typer.Option(metavar="N", help="SPV-MIA's symmetric pairs for each record.")
    ] = SpvSettings.pairs,
    mask_model: Annotated[
        str, typer.Option(metavar="MODEL", help="The T5 model that writes neighbours.")
    ] = SpvSettings.mask_model,
    tokenizer: served.Tokenizer = None,
    endpoint_model: served.Name = None,
    allow_remote: served.AllowRemote = False,
    concurrency: served.Concurrency = None,
    max_queries: served.MaxQueries = None,
    include_text: options.IncludeText = False,
    seed: options.Seed = 0,
    work: options.Work = None,
) -> None:
    """Measure which training records a fine-tuned model gives away.

    Files are JSONL, JSON, CSV, TSV, Parquet or plain lines. Exit status: 0 done, 1 over
    --fail-above, 2 bad input, 3 can't tell, 4 failed.
    """
    with terminal() as progress:
        result = reticent.audit(
            served.model_or_endpoint(model, endpoint_model, allow_remote, concurrency, max_queries),
            members,
            non_members,
            similar=similar,
            candidates=candidates,
            base=base,
            tokenizer=tokenizer,
            columns=options.names(columns),
            attacks=options.names(attacks),
            quick=quick,
            sample=sample,
            max_tokens=max_tokens,
            fail_above=fail_above,
            spv=SpvSettings(pairs=pairs, mask_model=mask_model),
            include_text=include_text,
            seed=seed,
            out=out,
            work=work,
            distributed=True,
            progress=ranks.heard(progress),
        )
    ranks.end_unless_first()
    show_audit(result, out)
    if result.failed:
        raise typer.Exit(Status.LEAK)
    if result.verdict.finding == "can't tell":
        raise typer.Exit(Status.CANNOT_TELL)


def show_audit(result: "AuditResult", out: Path) -> None:
    verdict = result.verdict
    typer.secho(f"{verdict.finding.capitalize()}. {verdict.summary}", bold=True)
    for means, attacker in (("queries", verdict.queries), ("the weights", verdict.weights)):
        typer.echo(f"  With {means}: {attacker.finding}. {attacker.summary}")
    typer.echo(f"  Recital: {result.recital.finding}. {result.recital.summary}")
    if result.candidates:
        typer.echo(f"  {result.candidates.summary}")
    for file in result.files.values():
        counts = {
            "empty": file.empty_rows,
            "repeated": file.duplicate_rows,
            "also in another file": file.overlap_rows,
            "cut short": file.truncated_rows,
            "of one token": file.one_token_rows,
        }
        if unusual := [f"{len(rows)} {what}" for what, rows in counts.items() if rows]:
            typer.echo(f"  Records of {file.name}: {', '.join(unusual)}.")
    typer.echo(f"Report: {out / 'report.html'}")
