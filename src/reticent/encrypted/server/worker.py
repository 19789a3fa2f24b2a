"""The queue. A rank runs one job at a time, since each takes every core and most of the memory.

A prediction takes one rank. A training run takes them all, and in turns makes way for other jobs.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from reticent.encrypted.converted import Converted
from reticent.encrypted.protocol import JobStatus
from reticent.encrypted.server.state import Account, Job, State
from reticent.encrypted.server.steps import train
from reticent.encrypted.server.tasks import Links, Performer, Report, Task, answer, explained
from reticent.errors import InputError

MAX_STARTS = 3  # a job that keeps killing the server must not shut the others out
_TURN_SECONDS = 600
_log = logging.getLogger("reticent.server")

Ticket = tuple[Account, str]


class _AbandonedError(Exception):
    """The job was deleted, its turn is over, or the server is stopping."""


class Worker:
    """The queue's order is rebuilt from the folder, so a restart takes up unfinished jobs."""

    def __init__(self, converted: Converted, state: State, memory: float, links: Links) -> None:
        batchings = converted.manifest.plan.batchings
        self.batchings = {b.layout.rows: b for b in batchings if b.memory <= memory}
        self.memory, self.links = memory, links
        self.lost: ConnectionError | None = None  # a rank; the server must then stop
        self.on_lost: Callable[[], None] = lambda: None
        self._fingerprint = converted.fingerprint
        self._performer = Performer(converted, state.folder)
        self._changed = threading.Condition()  # guards the queue and the jobs' files
        self._stopping = False
        self._running: dict[Ticket, float] = {}  # with its progress
        self._busy: dict[int, Job] = {}  # by rank; a deleted job holds its rank until it ends
        self._unrecorded: dict[Ticket, str] = {}  # failures that the disk had no room for
        waiting: list[tuple[Ticket, Job]] = []
        for account in state.accounts():
            account.tidy()
            waiting += [((account, job_id), job) for job_id, job in account.unfinished().items()]
        self._queue = dict(sorted(waiting, key=lambda entry: entry[1].received))
        self._threads = [
            threading.Thread(target=self._work, args=[rank], name="jobs")
            for rank in range(links.size)
        ]

    def __enter__(self) -> "Worker":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def submit(self, account: Account, job_id: str, job: Job, upload: Path | None = None) -> None:
        """Repeating it changes nothing, except that a failed run is tried again."""
        with self._changed:
            known = self.status(account, job_id)
            if known and not (job.trains and known.state == "failed"):
                return
            self.delete(account, job_id)
            try:
                if upload:
                    upload.replace(account.file(job_id, "input"))
                job.write(account.file(job_id, "json"))
            except OSError:
                account.delete_job(job_id)
                raise
            self._queue[account, job_id] = job
            self._changed.notify_all()
            account.make_room()

    def delete(self, account: Account, job_id: str) -> None:
        with self._changed:
            for held in self._queue, self._running, self._unrecorded:
                held.pop((account, job_id), None)
            self._changed.notify_all()  # the job behind it may be able to start
            account.delete_job(job_id)

    def delete_run(self, account: Account, run_id: str) -> None:
        # One move, so that nothing more is written there. Gigabytes are then removed unlocked.
        with account.draft() as gone, self._changed:
            if account.run_folder(run_id).exists():
                self.delete(account, run_id)
                account.run_folder(run_id).rename(gone)

    def status(self, account: Account, job_id: str) -> JobStatus | None:
        with self._changed:
            if error := self._unrecorded.get(ticket := (account, job_id)):
                return JobStatus(state="failed", error=error)
            if (job := account.job(job_id)) is None:
                return None
            if job.state != "queued":
                return JobStatus(state=job.state, progress=job.state == "done", error=job.error)
            if ticket not in self._queue:
                return JobStatus(state="running", progress=self._running.get(ticket, 0))
            ahead = list(self._queue).index(ticket) + len(self._running)
            return JobStatus(state="queued", ahead=ahead)

    def _work(self, rank: int) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopping or self._may_start(rank))
                if self._stopping:
                    return
                ticket = account, job_id = next(iter(self._queue))
                self._busy[rank], self._running[ticket] = self._queue.pop(ticket), 0.0
                self._changed.notify_all()
            try:
                self._attempt(rank, ticket, self._busy[rank])
            except OSError as failure:  # even the job's record can't be written
                with self._changed:
                    with suppress(OSError):
                        self.delete(account, job_id)
                    self._unrecorded[ticket] = explained(failure, _named(ticket))
            with self._changed:
                del self._busy[rank]
                self._changed.notify_all()

    def _may_start(self, rank: int) -> bool:
        if not self._queue or any(job.trains for job in self._busy.values()):
            return False
        if next(iter(self._queue.values())).trains:
            return rank == 0 and not self._busy
        return all(lower in self._busy for lower in range(rank))  # its keys are likelier at hand

    def _attempt(self, rank: int, ticket: Ticket, job: Job) -> None:
        (account, job_id), started, error = ticket, time.monotonic(), None

        def record(**changes: object) -> None:
            with self._changed:
                if ticket in self._running:
                    job.model_copy(update=changes).write(account.file(job_id, "json"))

        def report(done: float | None) -> None:
            with self._changed:
                if self._stopping or ticket not in self._running:
                    raise _AbandonedError
                self._running[ticket] = done or self._running[ticket]

        record(starts=job.starts + 1)
        _log.info("%s: %s.", _named(ticket), "training" if job.trains else "predicting")
        with account.draft() as draft:
            task = Task(
                client=account.name, job_id=job_id, job=job, memory=self.memory, target=draft.name
            )
            try:
                self._check(job)
                if job.trains:
                    for _ in train(self._performer.training(task, report), task, self.links):
                        job = job.model_copy(update={"starts": 0})  # it gets somewhere
                        record(starts=1)
                        if self._queue and time.monotonic() - started > _TURN_SECONDS:
                            return self._put_back(ticket, job)
                else:
                    self._predict(rank, task, report)
            except Exception as failure:
                if rank == 0:
                    self._performer.drop()
                if isinstance(failure, ConnectionError):
                    self.lost, self._stopping = failure, True
                    self.on_lost()
                if self._stopping or ticket not in self._running:
                    return record()
                error = explained(failure, _named(ticket))
            with self._changed:
                if ticket in self._running:
                    if draft.exists():
                        draft.replace(account.file(job_id, "result"))
                    record(state="failed" if error else "done", error=error)
                    account.file(job_id, "input").unlink(missing_ok=True)
                    del self._running[ticket]
        seconds = time.monotonic() - started
        _log.info("%s, %.0f s: %s", _named(ticket), seconds, error or "done.")
        return None

    def _predict(self, rank: int, task: Task, report: Report) -> None:
        if rank:
            self.links.send(rank, task.model_dump_json().encode())
            answer(self.links.receive(rank))
        else:
            self._performer.perform(task, report)

    def _put_back(self, ticket: Ticket, job: Job) -> None:
        with self._changed:
            if self._running.pop(ticket, None) is not None:
                account, job_id = ticket
                job.write(account.file(job_id, "json"))
                self._queue[ticket] = job

    def _check(self, job: Job) -> None:
        if job.starts >= MAX_STARTS:
            raise InputError(
                f"The server died {MAX_STARTS} times during this job. It may lack memory: "
                "restart it with a lower --memory."
            )
        planned = job.trains or job.adapter or job.rows in self.batchings
        if job.model != self._fingerprint or not planned:
            raise InputError("The server was restarted with another model or less memory.")


def _named(ticket: Ticket) -> str:
    account, job_id = ticket
    return f"Job {job_id} of {account.name}"
