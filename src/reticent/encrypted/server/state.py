"""The server's folder.

state.json
clients/NAME/token           the SHA-256 of the client's token
clients/NAME/keys/ID         evaluation keys
clients/NAME/jobs/ID.json    a job exists once this does; ID.input and ID.result lie beside it
clients/NAME/runs/ID/        a training run, and then its adapter
clients/NAME/partial/        uploads and results that are still being written
"""

import hashlib
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reticent.encrypted.server.runs import Run
from reticent.encrypted.stored import DRAFTS, Stored, StrPath, whole_file
from reticent.errors import InputError

MAX_KEY_SETS = 4
MAX_JOBS = 4  # unfinished; and as many that have ended are kept
MAX_RUNS = 32


class Job(Stored):
    model: str
    keys: str
    rows: int
    received: float
    state: Literal["queued", "done", "failed"] = "queued"
    starts: int = 0  # that neither an end nor an orderly stop followed
    error: str | None = None
    trains: bool = False  # the run that has its id
    adapter: str | None = None  # the run with whose adapter it predicts


@dataclass(frozen=True)
class Account:
    """One client's part of the folder."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    def keys(self, key_id: str) -> Path:
        return self.folder / "keys" / key_id

    def file(self, job_id: str, kind: Literal["json", "input", "result"]) -> Path:
        return self.folder / "jobs" / f"{job_id}.{kind}"

    def job(self, job_id: str) -> Job | None:
        try:
            return Job.read(self.file(job_id, "json"))
        except (FileNotFoundError, InputError):  # the client sends a damaged one again
            return None

    def jobs(self) -> dict[str, Job]:
        """Oldest first."""
        found = ((p.stem, self.job(p.stem)) for p in (self.folder / "jobs").glob("*.json"))
        return dict(sorted(((i, job) for i, job in found if job), key=lambda x: x[1].received))

    def unfinished(self) -> dict[str, Job]:
        return {job_id: job for job_id, job in self.jobs().items() if job.state == "queued"}

    def run_folder(self, run_id: str) -> Path:
        return self.folder / "runs" / run_id

    def run(self, run_id: str) -> Run | None:
        return Run.open(self.run_folder(run_id))

    def runs(self) -> dict[str, Run]:
        found = ((path.name, Run.open(path)) for path in sorted(self.folder.glob("runs/*")))
        return {run_id: run for run_id, run in found if run}

    def delete_job(self, job_id: str) -> None:
        for path in sorted((self.folder / "jobs").glob(f"{job_id}.*")):
            path.unlink(missing_ok=True)

    def make_room(self) -> None:
        """Drop the oldest keys and ended jobs that are over the limits."""
        ended = [job_id for job_id, job in self.jobs().items() if job.state != "queued"]
        for job_id in ended[:-MAX_JOBS]:
            self.delete_job(job_id)
        key_sets = sorted((self.folder / "keys").iterdir(), key=lambda path: path.stat().st_mtime)
        needed = {job.keys for job in self.unfinished().values()}
        for path in key_sets[:-MAX_KEY_SETS]:
            if path.name not in needed:
                path.unlink(missing_ok=True)

    def make_folders(self) -> None:
        for part in ("keys", "jobs", "partial"):
            (self.folder / part).mkdir(parents=True, exist_ok=True)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A name to write under. Unless it is renamed, the file or folder is removed."""
        path = self.folder / "partial" / secrets.token_hex(8)
        try:
            yield path
        finally:
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)

    def tidy(self) -> None:
        """Remove what a crash left half done."""
        shutil.rmtree(self.folder / "partial", ignore_errors=True)
        self.make_folders()  # a copy of the state may lack the empty ones
        jobs = self.jobs()
        for path in (self.folder / "jobs").iterdir():
            if path.stem not in jobs:
                path.unlink()
        for run in self.runs().values():
            run.tidy()


class State:
    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        marker = self.folder / "state.json"
        if not marker.exists():
            others = set(self.folder.glob("*")) - set(self.folder.glob(DRAFTS)) - {marker}
            if self.folder.is_file() or others:
                raise InputError(f"{folder} holds something else. Name a new folder for the state.")
            self.folder.mkdir(parents=True, exist_ok=True)
            self.folder.chmod(0o700)
            Stored().write(marker)
        Stored.read(marker)

    def accounts(self) -> list[Account]:
        return [Account(path.parent) for path in self.folder.glob("clients/*/token")]

    def authenticate(self, token: str) -> Account | None:
        digest = _digest(token)
        for account in self.accounts():
            if secrets.compare_digest((account.folder / "token").read_bytes(), digest):
                return account
        return None


def issue_token(state: StrPath, name: str, *, replace: bool = False) -> str:
    """A new token for the client `name`, which a running server accepts at once."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise InputError("A client's name has up to 64 small letters, digits, dashes and _.")
    folder = State(state).folder / "clients" / name
    if (folder / "token").exists() and not replace:
        raise InputError(f"{name} has a token. To withdraw it for a new one, pass --replace.")
    Account(folder).make_folders()
    token = secrets.token_hex(32)
    with whole_file(folder / "token") as file:
        file.write(_digest(token))
    return token


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).hexdigest().encode()
