"""What a request must meet. Each guard raises the refusal that the client shows."""

from typing import Annotated

from fastapi import HTTPException, Path

from reticent.encrypted.converted import Converted
from reticent.encrypted.protocol import ID_PATTERN
from reticent.encrypted.server.runs import Run
from reticent.encrypted.server.state import MAX_JOBS, Account

Id = Annotated[str, Path(pattern=ID_PATTERN)]


def found(account: Account, run_id: str) -> Run:
    if run := account.run(run_id):
        return run
    raise HTTPException(404, "The server doesn't have this adapter. Train it again.")


def finished(account: Account, run_id: str, converted: Converted) -> Run:
    run = found(account, run_id)
    require_model(converted, run.record.model)
    if not run.adapter.exists():
        raise HTTPException(409, "The adapter's training has not ended. Ask for its status.")
    return run


def require_model(converted: Converted, fingerprint: str) -> None:
    if fingerprint != converted.fingerprint:
        raise HTTPException(409, "The server runs another model. Fetch it, and make keys for it.")


def require_keys(account: Account, key_id: str) -> None:
    if not account.keys(key_id).exists():
        raise HTTPException(404, "The server doesn't have these keys. Upload them.")


def require_place(account: Account, job_id: str) -> None:
    if len(account.unfinished().keys() - {job_id}) >= MAX_JOBS:
        raise HTTPException(429, f"A client may have {MAX_JOBS} unfinished jobs. Wait for one.")
