"""The queue. A rank runs one job at a time, since each takes every core and most of the memory.

A prediction takes one rank. A training run takes them all, and in turns makes way for other jobs.
"""

import logging
import shutil
import threading
import time
from collections.abc import Callable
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
        self._fingerprint, self._performer = (
            converted.fingerprint,
            Performer(converted, state.folder),
        )
        self._changed = threading.Condition()  # guards the queue and the jobs' files
        self._stopping = False
        self._running: dict[Ticket, float] = {}  # with its progress
        self._busy: dict[int, Job] = {}  # by rank; a deleted job holds its rank until it ends
        waiting: list[tuple[Ticket, Job]] = []
        for account in state.accounts():
            account.tidy()
            jobs = account.jobs().items()
            waiting += [((account, i), job) for i, job in jobs if job.state == "queued"]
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
            known = account.job(job_id)
            if known is None or (job.trains and known.state == "failed"):
                if upload:
                    upload.replace(account.file(job_id, "input"))
                job.write(account.file(job_id, "json"))
                account.make_room()
                self._queue[account, job_id] = job
                self._changed.notify_all()

    def delete(self, account: Account, job_id: str, *, run: bool = False) -> None:
        with self._changed:
            account.delete_job(job_id)
            self._queue.pop((account, job_id), None)
            self._running.pop((account, job_id), None)
            if run:
                with account.draft() as gone:  # in one move, so that nothing more is written there
                    account.run_folder(job_id).rename(gone)
                    shutil.rmtree(gone)

    def status(self, account: Account, job_id: str) -> JobStatus | None:
        with self._changed:
            if (job := account.job(job_id)) is None:
                return None
            if job.state != "queued":
                return JobStatus(state=job.state, progress=job.state == "done", error=job.error)
            if (ticket := (account, job_id)) not in self._queue:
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
            except OSError:  # even the job's record can't be written; the client sends it again
                _log.exception("Job %s of %s was dropped.", job_id, account.name)
                self.delete(account, job_id)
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
                error = explained(failure, job_id, account.name)
            with self._changed:
                if ticket in self._running:
                    if draft.exists():
                        draft.replace(account.file(job_id, "result"))
                    record(state="failed" if error else "done", error=error)
                    account.file(job_id, "input").unlink(missing_ok=True)
                    del self._running[ticket]
        seconds = time.monotonic() - started
        _log.info("Job %s of %s, %.0f s: %s", job_id, account.name, seconds, error or "done.")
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
                job.write(ticket[0].file(ticket[1], "json"))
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
