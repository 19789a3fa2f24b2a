"""The files and options of `erase`, read and checked. This needs no model, and imports no torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reticent.errors import InputError
from reticent.extraction.settings import Settings, within_limit
from reticent.files import facts as fact_files
from reticent.files.facts import FactFile, is_fact, read_facts
from reticent.files.records import LAYOUTS, RecordFile, read_records
from reticent.files.tables import Source, read_table

MOST_RECORDS = 5000  # to forget
MOST_KEPT = 20_000
NOTHING = RecordFile("", [], (), 0)


@dataclass(frozen=True, kw_only=True)
class EraseSettings(Settings):
    out: str | os.PathLike[str]
    method: str | None
    objective: str | None
    as_adapter: bool
    quick: bool


@dataclass(frozen=True)
class Inputs:
    facts: FactFile
    records: RecordFile
    from_audit: str | os.PathLike[str] | None
    members: Source | None  # of that audit, which says how to read them
    keep: FactFile | RecordFile | None
    non_members: RecordFile
    text: RecordFile


def read_inputs(
    *,
    facts: Source | None,
    records: Source | None,
    from_audit: str | os.PathLike[str] | None,
    members: Source | None,
    keep: Source | None,
    non_members: Source | None,
    text: Source | None,
    columns: Sequence[str],
) -> Inputs:
    if facts is None and records is None and from_audit is None:
        raise InputError("There is nothing to erase. Give FACTS, --records or --from-audit.")
    if members is not None and from_audit is None:
        raise InputError("--members names the file that was audited, so it needs --from-audit.")
    return Inputs(
        FactFile("facts", []) if facts is None else within_limit(read_facts(facts)),
        NOTHING if records is None else _to_forget(records, columns),
        from_audit,
        members,
        None if keep is None else _to_keep(keep, columns),
        NOTHING if non_members is None else read_records(non_members, columns, "non-members"),
        NOTHING if text is None else read_records(text, name="text"),
    )


def _to_forget(source: Source, columns: Sequence[str]) -> RecordFile:
    file = read_records(source, columns)
    written = [record for record in file if record.text.strip()]
    if not 0 < len(written) <= MOST_RECORDS:
        raise InputError(f"{file.name}: there must be 1 to {MOST_RECORDS:,} records to forget.")
    return replace(file, records=written)


def _to_keep(source: Source, columns: Sequence[str]) -> FactFile | RecordFile:
    known = [*fact_files.KNOWN, *columns, *(column for layout in LAYOUTS for column in layout)]
    table = read_table(source, dict.fromkeys(known), "keep")
    if len(table.rows) > MOST_KEPT:
        raise InputError(f"{table.name}: there are over {MOST_KEPT:,} rows. Pass a sample of them.")
    if not isinstance(source, str | os.PathLike):  # an iterator can be read only once
        source = [row.cells for row in table.rows]
    if is_fact(table.rows[0]) and not columns:
        return read_facts(source, "keep")
    return read_records(source, columns, "keep")
