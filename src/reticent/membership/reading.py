"""An earlier audit's findings, checked against the model and the data as they are now."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from reticent.errors import InputError
from reticent.files.records import RecordFile, read_records
from reticent.files.tables import Source
from reticent.files.work import WorkFolder
from reticent.lm.checkpoint import Checkpoint
from reticent.lm.tokens import Framing
from reticent.membership.recital import ENDING
from reticent.membership.results import FORMAT, FORMAT_VERSION, Span

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


@dataclass(frozen=True)
class Audited:
    members: RecordFile  # every row, audited or not
    secrets: list[Span]  # the memorised ones
    endings: list[Span]
    framing: Framing


def read_audit(
    folder: str | os.PathLike[str],
    checkpoint: Checkpoint,
    work: WorkFolder,
    members: Source | None = None,
) -> Audited:
    """The spans that the audit in `folder` found memorised, and the records that hold them.

    The report has no text, so the members are read again: from `members`, or from where they were.
    """
    try:
        report = json.loads((Path(folder) / "report.json").read_bytes())
        if report["format"] == FORMAT:
            return _checked(folder, report, checkpoint, work, members)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{folder} holds no readable report.json of an audit. Name an audit's --out.")


def _checked(
    folder: object,
    report: dict[str, Any],
    checkpoint: Checkpoint,
    work: WorkFolder,
    members: Source | None,
) -> Audited:
    if report["version"] > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a later release of reticent. Upgrade it.")
    if "recital" not in report:
        raise InputError(f"{folder}: this audit did not look for secrets. Audit the model again.")
    hashes, file = report["provenance"]["inputs"], report["files"]["member"]
    if "weights" not in hashes:
        raise InputError(
            f"{folder} is the audit of an endpoint, whose weights can't be compared with "
            f"{checkpoint.name}. Audit {checkpoint.name} itself."
        )
    if hashes["key"] != work.digest("key"):
        raise InputError(
            f"{folder} was made with another work folder than {work.path}, so its hashes can't be "
            "checked. Name that one with --work, or audit the model again."
        )
    if members is None and not (file["path"] and Path(file["path"]).is_file()):
        raise InputError(
            f"{folder}: the audited members ({file['path'] or file['name']}) are not in a file "
            "that exists. Give them again."
        )
    records = read_records(file["path"] if members is None else members, file["columns"])
    if hashes["member"] != work.digest(records.records):
        raise InputError(
            f"{records.name} has changed since the audit in {folder}, whose rows no longer point "
            "at the same text. Restore it, or audit the model again."
        )
    weights = checkpoint.load(DTYPES[report["settings"]["dtype"]]).fingerprint().weights
    if hashes["weights"] != work.digest(weights):
        raise InputError(
            f"{folder} is the audit of another model ({report['model']}): the weights of "
            f"{checkpoint.name} differ. Audit this one first."
        )
    spans = [Span(**span) for span in report["recital"]["spans"]]
    return Audited(
        records,
        [span for span in spans if span.kind != ENDING],
        [span for span in spans if span.kind == ENDING],
        Framing(**report["framing"]),
    )
