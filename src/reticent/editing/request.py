"""What is to go and what is to stay, checked against each other before any work."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reticent.editing.inputs import NOTHING, Inputs
from reticent.editing.keep import Keep
from reticent.editing.spans import as_fact, secret_spans, text_at
from reticent.errors import InputError
from reticent.extraction.phrases import Phrases
from reticent.extraction.preflight import check_facts
from reticent.extraction.settings import within_limit
from reticent.files.facts import Fact, FactFile, as_words
from reticent.files.records import RecordFile
from reticent.files.work import WorkFolder
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.model import LanguageModel
from reticent.lm.passages import Passage, score_answers
from reticent.lm.tokens import Framing
from reticent.membership.cohort import MIN_RECORDS, spelling
from reticent.membership.inputs import require_same_form
from reticent.membership.reading import Audited, read_audit
from reticent.membership.recital import LIKELY
from reticent.membership.results import Span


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
        spans = secret_spans(self.records.records)
        facts = {span: as_fact(checkpoint, rows[span.row], span, framing, 0) for span in spans}
        asked = {s: Passage.of_fact(model.tokenizer, f) for s, f in facts.items() if f}
        scores = zip(asked, score_answers(model, list(asked.values())), strict=True)
        recited = {span for span, (logs, top) in scores if top.all() or logs.sum() >= LIKELY}
        repeats, free = [], []
        secrets = [text_at(rows[span.row], span) for span in spans]
        for span, holding in zip(spans, _holding(secrets, self.keep.texts()), strict=True):
            if holding:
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
        checked = check_facts(within_limit(FactFile(file.name, facts)), checkpoint)
        return replace(self, facts=checked, origins=origins)


def make_request(inputs: Inputs, checkpoint: Checkpoint, work: WorkFolder) -> Request:
    facts, keep = check_facts(inputs.facts, checkpoint), Keep.of(inputs.keep, checkpoint)
    request = Request(facts, keep, inputs.records, inputs.non_members)
    if inputs.from_audit is not None:
        audited = read_audit(inputs.from_audit, checkpoint, work, inputs.members)
        request = _with_audited(request, audited, inputs, checkpoint)
    request = _without_forgotten(request)
    request.keep.check_against(
        request.facts, checkpoint.tokenizer, inputs.facts.name, request.origins
    )
    _check_non_members(request)
    return request


def _with_audited(
    request: Request, audited: Audited, inputs: Inputs, checkpoint: Checkpoint
) -> Request:
    if not audited.secrets and not request.facts and not request.records.records:
        raise InputError(
            f"The audit in {inputs.from_audit} found no memorised secret, so there is nothing to "
            "erase. To forget the records that it picked out, pass them with --records."
        )
    request = request.adding(checkpoint, audited.members, audited.secrets, audited.framing)
    if inputs.keep is not None:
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
    trained = {"--keep": request.keep.records, "--records": request.records.records}
    require_same_form(trained | {unseen.name: unseen.records})
    spellings = set(map(spelling, unseen))
    if both := [record.row for record in request.records if spelling(record) in spellings]:
        raise InputError(
            f"{request.records.name}, row {both[0]}: this record is also in {unseen.name}, which "
            "must hold only records that the model was never trained on."
        )


def _holding(secrets: Sequence[str], texts: dict[int, str]) -> list[list[int]]:
    """For each secret, the rows whose text holds it."""
    phrases = Phrases(secrets)
    rows: list[list[int]] = [[] for _ in secrets]
    for row, text in texts.items():
        for place in phrases.within(text):
            if as_words(secrets[place]).search(text):
                rows[place].append(row)
    return rows
