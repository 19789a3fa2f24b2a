"""The work that any one of the server's processes can be given. They share the state folder."""

import io
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, Protocol

from pydantic import BaseModel

from reticent.ckks import write_ciphertexts
from reticent.encrypted.converted import Converted
from reticent.encrypted.server.inference import Inference
from reticent.encrypted.server.keyring import Keyring
from reticent.encrypted.server.state import Account, Job
from reticent.encrypted.server.training import Training, offered
from reticent.errors import InputError

Report = Callable[[float | None], None]
"""Hears the share of the work that is done, where that is known. It may raise, to give up."""

_DONE, _FAILED = b"+", b"-"
_log = logging.getLogger("reticent.server")


class Links(Protocol):
    """Messages between rank 0 and the others. A lost rank raises `ConnectionError`."""

    rank: int
    size: int

    def send(self, rank: int, message: bytes) -> None: ...

    def receive(self, rank: int) -> bytes: ...


class Alone:
    rank, size = 0, 1

    def send(self, rank: int, message: bytes) -> NoReturn:
        raise ConnectionError(f"There is no rank {rank}")

    def receive(self, rank: int) -> NoReturn:
        raise ConnectionError(f"There is no rank {rank}")


class Task(BaseModel):
    """A prediction, which is written to `target`; or the gradient of some shards at a step."""

    client: str
    job_id: str
    job: Job
    memory: float
    target: str = ""  # in the client's `partial` folder
    step: int = 0
    shards: list[int] = []


class Performer:
    """It holds one client's keys and one run at a time."""

    def __init__(self, converted: Converted, state: Path) -> None:
        self._converted, self._state, self._keyring = converted, state, Keyring()
        self._inference = Inference(converted, self._keyring)
        self._training: Training | None = None

    def perform(self, task: Task, report: Report) -> bytes:
        account, job = Account(self._state / "clients" / task.client), task.job
        if job.trains:
            training = self.training(task, report)
            gradient = training.gradient(training.resume(task.step)[0], task.step, task.shards)
            write_ciphertexts(file := io.BytesIO(), gradient)
            return file.getvalue()
        source = account.file(task.job_id, "input")
        target = account.folder / "partial" / task.target
        if job.adapter:
            training = self.training(task, report)
            quotes = offered(self._converted, training.run, task.memory)
            if not (fitting := [q for q in quotes if q.layout.rows == job.rows]):
                raise InputError("The server was restarted with less memory.")
            training.predict(fitting[0], source, target, report)
        else:
            self._shelve()
            batchings = self._converted.manifest.plan.batchings
            batching = next(b for b in batchings if b.layout.rows == job.rows)
            keys = account.keys(job.keys)
            self._inference.run(batching, keys, source, target, lambda _, done: report(done))
        return b""

    def training(self, task: Task, report: Report) -> Training:
        account = Account(self._state / "clients" / task.client)
        if (run := account.run(task.job.adapter or task.job_id)) is None:
            raise InputError("The adapter is no longer on the server.")
        if task.job.trains and run.record.quote.memory > task.memory:
            raise InputError("The server was restarted with less memory than the run needs.")
        if not self._training or self._training.run != run:
            self._shelve()
            keys = account.keys(run.record.keys)
            self._training = Training(self._converted, self._keyring, run, keys)
        self._training.pulse = lambda: report(None)
        return self._training

    def drop(self) -> None:
        """After a failure, since a group that was cut short can't go on."""
        self._training = None

    def follow(self, links: Links) -> None:
        """Do rank 0's bidding, until it sends an empty message."""
        while message := links.receive(0):
            task = Task.model_validate_json(message)
            try:
                reply = _DONE + self.perform(task, lambda _: None)
            except Exception as failure:
                self.drop()
                reply = _FAILED + explained(failure, f"Job {task.job_id}").encode()
            links.send(0, reply)

    def _shelve(self) -> None:
        training, self._training = self._training, None
        if training:
            training.pulse = lambda: None
            try:
                training.shelve()
            except OSError:  # the run was deleted, or the disk is full; its group is computed again
                _log.warning("A group of run %s was not kept.", training.run.folder.name)


def answer(reply: bytes) -> bytes:
    """What a rank's `perform` gave."""
    if reply.startswith(_FAILED):
        raise InputError(reply.removeprefix(_FAILED).decode())
    return reply.removeprefix(_DONE)


def explained(failure: Exception, what: str) -> str:
    """For the client. `what` failed, and goes in the log if the fault is the server's."""
    if isinstance(failure, InputError):
        return str(failure)
    if isinstance(failure, OSError):
        _log.error("%s failed: %s", what, failure)
        return f"The server can't use its disk ({failure.strerror}). Tell its owner."
    _log.error("%s crashed.", what, exc_info=failure)
    return f"The server failed ({type(failure).__name__}). Its log has the cause."
