"""What is to go and what is to stay: read, and checked against each other before any work."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reticent.editing.keep import Keep, read_keep
from reticent.editing.spans import as_fact, secret_spans, text_at
from reticent.errors import InputError
from reticent.extraction.preflight import check_facts
from reticent.files.facts import Fact, FactFile, as_words, read_facts
from reticent.files.records import RecordFile, read_records
from reticent.files.tables import Source
from reticent.files.work import WorkFolder
from reticent.lm.loading import Checkpoint
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, score_answers
from reticent.lm.tokens import Framing
from reticent.membership.cohort import MIN_RECORDS, spelling
from reticent.membership.reading import read_audit
from reticent.membership.recital import LIKELY
from reticent.membership.results import Span

MOST_RECORDS = 5000
NOTHING = RecordFile("", [], (), 0)


@dataclass(frozen=True)
class Request:
    facts: Sequence[Fact]
    keep: Keep
    records: RecordFile = NOTHING  # to forget whole
    non_members: RecordFile = NOTHING
    origins: dict[int, dict[str, Any]] = field(default_factory=dict)  # of the facts from records
    repeats: list[dict[str, Any]] = field(default_factory=list)  # see `with_recited`
    dropped: Sequence[int] = ()  # rows to keep that are also to be forgotten

    def with_recited(
        self, checkpoint: Checkpoint, model: LanguageModel, framing: Framing
    ) -> "Request":
        """Add, as facts, the secrets that the model writes out from the records to forget.

        One that a row to keep repeats can't be erased, and goes into `repeats` with those rows.
        """
        rows = {record.row: record for record in self.records}
        spans, texts = secret_spans(self.records.records), self.keep.texts()
        facts = {span: as_fact(checkpoint, rows[span.row], span, framing, 0) for span in spans}
        asked = {s: Passage.of_fact(model.tokenizer, f) for s, f in facts.items() if f}
        scores = zip(asked, score_answers(model, list(asked.values())), strict=True)
        recited = {span for span, (logs, top) in scores if top.all() or logs.sum() >= LIKELY}
        repeats, free = [], []
        for span in spans:
            secret = text_at(rows[span.row], span)
            if holding := _holding(secret, texts):
                found = {"row": span.row, "kind": span.kind, "recited": span in recited}
                repeats.append(found | {"keep_rows": holding})
            elif span in recited:
                free.append(span)
        return replace(self, repeats=repeats).adding(checkpoint, self.records, free, framing)

    def adding(
        self, checkpoint: Checkpoint, file: RecordFile, spans: Sequence[Span], framing: Framing
    ) -> "Request":
        """With the spans as further facts, numbered on from the others."""
        rows = {record.row: record for record in file}
        facts, origins = list(self.facts), dict(self.origins)
        for span in spans:
            number = facts[-1].row + 1 if facts else 1
            fact = as_fact(checkpoint, rows[span.row], span, framing, number)
            if fact is None:
                raise InputError(
                    f"{file.name}, row {span.row}: no text comes before its secret, so that can't "
                    "be erased as a fact. Forget the whole record, with --records."
                )
            facts.append(fact)
            origins[number] = {"file": file.name, "row": span.row, "kind": span.kind}
        checked = check_facts(FactFile(file.name, facts), checkpoint)
        return replace(self, facts=checked, origins=origins)


def read_request(
    checkpoint: Checkpoint,
    work: WorkFolder,
    *,
    facts: Source | None,
    records: Source | None,
    from_audit: str | os.PathLike[str] | None,
    members: Source | None,
    keep: Source | None,
    non_members: Source | None,
    columns: Sequence[str],
) -> Request:
    if facts is None and records is None and from_audit is None:
        raise InputError("There is nothing to erase. Give FACTS, --records or --from-audit.")
    if members is not None and from_audit is None:
        raise InputError("--members names the file that was audited, so it needs --from-audit.")
    file = FactFile("facts", []) if facts is None else read_facts(facts)
    request = Request(
        check_facts(file, checkpoint),
        read_keep(keep, checkpoint, columns),
        NOTHING if records is None else _records_to_forget(records, columns),
        NOTHING if non_members is None else read_records(non_members, columns, "non-members"),
    )
    if from_audit is not None:
        request = _with_audited(request, checkpoint, work, from_audit, members, keep is None)
    request = _without_forgotten(request)
    request.keep.check_against(request.facts, checkpoint.tokenizer, file.name, request.origins)
    _check_non_members(request)
    return request


def _records_to_forget(source: Source, columns: Sequence[str]) -> RecordFile:
    file = read_records(source, columns)
    written = [record for record in file if record.text.strip()]
    if not 0 < len(written) <= MOST_RECORDS:
        raise InputError(f"{file.name}: there must be 1 to {MOST_RECORDS:,} records to forget.")
    return replace(file, records=written)


def _with_audited(
    request: Request,
    checkpoint: Checkpoint,
    work: WorkFolder,
    folder: str | os.PathLike[str],
    members: Source | None,
    keep_the_rest: bool,
) -> Request:
    audited = read_audit(folder, checkpoint, work, members)
    if not audited.secrets and not request.facts and not request.records.records:
        raise InputError(
            f"The audit in {folder} found no memorised secret, so there is nothing to erase. To "
            "forget the records that it picked out, pass them with --records."
        )
    request = request.adding(checkpoint, audited.members, audited.secrets, audited.framing)
    if not keep_the_rest:
        return request
    rest = Keep(audited.members.name, records=audited.members.records)
    return replace(request, keep=rest.free_of(request.facts, checkpoint.tokenizer))


def _without_forgotten(request: Request) -> Request:
    """The whole training file may be given as the records to keep."""
    forgotten = set(map(spelling, request.records))
    dropped = {record.row for record in request.keep.records if spelling(record) in forgotten}
    rest = [record for record in request.keep.records if record.row not in dropped]
    return replace(request, keep=replace(request.keep, records=rest), dropped=sorted(dropped))


def _check_non_members(request: Request) -> None:
    unseen = request.non_members
    if not unseen.records:
        return
    if len(set(map(spelling, unseen)) - {""}) < MIN_RECORDS:
        raise InputError(f"{unseen.name}: an audit needs at least {MIN_RECORDS} non-members.")
    if max(len(request.keep.records), len(request.records.records)) < MIN_RECORDS:
        raise InputError(
            f"The audit that --non-members asks for needs at least {MIN_RECORDS} training "
            "records too. Give some with --keep."
        )
    for name, records in (("--keep", request.keep.records), ("--records", request.records.records)):
        if records and records[0].kind != unseen.records[0].kind:
            raise InputError(
                f"{unseen.name} holds {unseen.records[0].kind} records and {name} "
                f"{records[0].kind} records. They can be compared only if they have the same form."
            )
    spellings = set(map(spelling, unseen))
    if both := [record.row for record in request.records if spelling(record) in spellings]:
        raise InputError(
            f"{request.records.name}, row {both[0]}: this record is also in {unseen.name}, which "
            "must hold only records that the model was never trained on."
        )


def _holding(secret: str, texts: dict[int, str]) -> list[int]:
    pattern = as_words(secret)
    return [row for row, text in texts.items() if pattern.search(text)]
