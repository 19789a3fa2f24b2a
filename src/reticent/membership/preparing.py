"""The checks on an audit's input, and its cohort in the framing that training used."""

from collections.abc import Mapping, Sequence
from typing import Any

from reticent.errors import InputError
from reticent.files.records import Record, RecordFile, read_records
from reticent.files.tables import Source
from reticent.lm.endpoint.model import RemoteModel, Served
from reticent.lm.loading import Checkpoint
from reticent.lm.tokens import Framing
from reticent.membership.cohort import Cohort, Role, assemble
from reticent.membership.framing import find_framing
from reticent.membership.models import Models
from reticent.membership.results import OURS

PROBE_RECORDS = 12
NO_NON_MEMBERS = """\
{} --non-members: records like the training ones that the model was never trained on.
A validation or test split serves best. Records collected later from the same source can serve too.
A part of the training file can't: the model has seen it, so the audit would find no difference and
call a leaking model safe. If every record was used, hold a few hundred out and train again."""


def refuse_without_non_members(options: Mapping[str, Any]) -> None:
    """Each of `options` bears on membership alone, and is None unless it was given."""
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(NO_NON_MEMBERS.format(f"{given[0]} needs"))


def read_files(
    sources: Mapping[Role, Source | None], columns: Sequence[str]
) -> dict[Role, RecordFile]:
    """Read every file, and list the faults of all of them at once."""
    files, faults = {}, []
    for role, source in sources.items():
        try:
            if source is not None:
                files[role] = read_records(source, columns, f"the {role} records")
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
    kind = files["member"].records[0].kind
    for file in files.values():
        if file.records[0].kind != kind:
            raise InputError(
                f"{file.name} holds {file.records[0].kind} records and {files['member'].name} "
                f"{kind} records. They can be compared only if they have the same form."
            )
    return files


def check_gate(cohort: Cohort, names: Sequence[str]) -> None:
    if cohort.non_members.sum() < 100 or not set(names) & set(OURS):
        raise InputError(
            "--fail-above bounds the TPR at 1% FPR of 'queries' and 'weights', so it needs one of "
            "them and at least 100 distinct non-members."
        )


def prepare(
    checkpoint: Checkpoint | Served,
    remote: RemoteModel | None,
    files: Mapping[Role, RecordFile],
    chosen: Mapping[Role, list[Record]],
    limit: int,
    seed: int,
) -> tuple[Models, Framing, Cohort]:
    """The cohort in the usual framing finds faults in the files before any weights are read."""
    if remote and remote.dialect.obstacle:
        raise InputError(
            f"{checkpoint.name} can't be audited: {remote.dialect.obstacle}. Serve the model with "
            "vLLM or llama-cpp-python, or audit its folder. `extract` works on this endpoint."
        )
    tokenizer, unscored = checkpoint.tokenizer, bool(remote and remote.dialect.hides_start)
    usual = Framing.usual(tokenizer)
    cohort = assemble(files, chosen, tokenizer, usual, limit, seed, unscored)
    probe = cohort.records[:PROBE_RECORDS]
    models = Models.of(checkpoint, remote, [entry.tokens.ids[:128] for entry in probe])
    base = models.base() if checkpoint.base else None
    framing = find_framing(models.target(), base, [entry.record for entry in probe], limit)
    if framing != usual:
        del cohort
        cohort = assemble(files, chosen, tokenizer, framing, limit, seed, unscored)
    return models, framing, cohort
