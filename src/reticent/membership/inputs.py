"""An audit's files, read and checked. This needs no model, and imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reticent.errors import InputError
from reticent.files.records import Record, RecordFile, read_records
from reticent.files.tables import Source
from reticent.membership.cohort import Role, choose_rows

NO_NON_MEMBERS = """\
{} --non-members: records like the training ones that the model was never trained on.
A validation or test split serves best. Records collected later from the same source can serve too.
A part of the training file can't: the model has seen it, so the audit would find no difference and
call a leaking model safe. If every record was used, hold a few hundred out and train again."""


@dataclass(frozen=True)
class Inputs:
    sources: Mapping[Role, Source | None]
    files: dict[Role, RecordFile]
    chosen: dict[Role, list[Record]]  # the rows to audit


def read_inputs(
    sources: Mapping[Role, Source | None], columns: Sequence[str], sample: int | None, seed: int
) -> Inputs:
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
    require_same_form({file.name: file.records for file in files.values()})
    return Inputs(sources, files, choose_rows(files, sample, seed))


def require_same_form(files: Mapping[str, Sequence[Record]]) -> None:
    """`files` holds the records by the name to call them by."""
    (first, expected), *others = ((name, own[0].kind) for name, own in files.items() if own)
    for name, kind in others:
        if kind != expected:
            raise InputError(
                f"{name} holds {kind} records and {first} {expected} records. They can be "
                "compared only if they have the same form."
            )


def refuse_without_non_members(options: Mapping[str, Any]) -> None:
    """Each of `options` bears on membership alone, and is None unless it was given."""
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(NO_NON_MEMBERS.format(f"{given[0]} needs"))
