"""Ordering a run, uploading its examples, and following it."""

import hmac
import tempfile
import time
from collections.abc import Sequence

import numpy as np

from reticent.encrypted.client import estimates
from reticent.encrypted.client.adapters import Adapters, Record
from reticent.encrypted.client.batch import UntrustedError, encrypt_group
from reticent.encrypted.client.connection import Connection
from reticent.encrypted.client.keys import Keys
from reticent.encrypted.converted import Converted
from reticent.encrypted.lessons import Adapter, Lesson, name_taken
from reticent.encrypted.protocol import RunStatus
from reticent.encrypted.stored import require_disk
from reticent.errors import InputError
from reticent.progress import Progress

_POLL_SECONDS = 1.0
_SIMULATED_STEPS = 1000


class Tuition:
    def __init__(
        self, converted: Converted, keys: Keys, connection: Connection, progress: Progress
    ) -> None:
        self._converted, self._keys, self._connection = converted, keys, connection
        self._adapters, self._progress = Adapters(keys, connection), progress

    def enrol(self, name: str, lesson: Lesson, replace: bool) -> Record:
        """The run of this very lesson if there is one, or else a new one."""
        content = (
            repr((lesson.order, lesson.coding, lesson.rows)).encode() + lesson.targets.tobytes()
        )
        digest = hmac.digest(self._keys.hash_key, content, "sha256").hex()
        others = [record for record, _ in self._adapters.reviewed(name)]
        if others and others[0].lesson == digest:
            return others[0]
        if not replace and not all(record.refusal for record in others):
            raise name_taken(name)
        if self._converted.has_weights:
            from reticent.encrypted.trials import Trial  # it needs torch

            Trial.run(self._converted, lesson, self._progress, _SIMULATED_STEPS)
        record = self._adapters.save(
            Record(name=name, lesson=digest, order=lesson.order, coding=lesson.coding)
        )
        model, keys = self._converted.fingerprint, self._keys.training.key_id.hex()
        try:
            self._connection.put(
                f"/runs/{record.run}", model=model, keys=keys, **dict(lesson.order)
            )
        except InputError:
            self._adapters.remove(record.run)
            raise
        for other in others:
            if not other.good:
                self._adapters.remove(other.run)
        return record

    def start(self, record: Record, lesson: Lesson) -> None:
        """Upload whatever the server lacks."""
        if record.refusal or (status := self._adapters.status(record.run)).state == "done":
            return
        self._progress.note(estimates.of_run(status.quote, status.order.steps))
        require_disk(status.quote.upload, self._keys.folder, "Encrypting the examples")
        self._keys.send(self._connection, self._progress, training=True)
        while status.missing:
            for number in self._progress.track("Encrypting and uploading", status.missing):
                self._upload(status, lesson, number)
            status = self._adapters.status(record.run)
        self._connection.put(f"/runs/{record.run}/start")

    def follow(self, record: Record, wait: bool) -> Adapter:
        shown = len(record.losses)
        while True:
            record, adapter = self._adapters.review(record)
            for step, loss in list(adapter.losses.items())[shown:]:
                self._progress.note(f"Step {step:,}: loss {loss:.3f}")
            shown = len(adapter.losses)
            if adapter.state == "refused":
                raise InputError(f"The adapter {adapter.name} is refused. {adapter.problem}")
            if adapter.state in ("failed", "waiting"):
                cause = adapter.problem or "It has dropped the run from its queue."
                raise InputError(f"The server could not go on: {cause} The same command resumes.")
            doing = "Waiting for other jobs" if adapter.state == "queued" else "Training"
            self._progress.advance(doing, adapter.step, adapter.steps)
            if adapter.state == "done" or not wait:
                return adapter
            time.sleep(_POLL_SECONDS)

    def _upload(self, status: RunStatus, lesson: Lesson, number: int) -> None:
        quote = status.quote
        if quote.shards * quote.shard.rows != lesson.order.batch:
            raise UntrustedError
        first, shard = divmod(number, quote.shards)
        # The last group's spare places are never trained on. The first batches fill them.
        places = range(first * quote.group, (first + 1) * quote.group)
        batches = [lesson.batches[place % len(lesson.batches)] for place in places]
        chosen: Sequence[int] = np.array(batches)[:, shard :: quote.shards].T.ravel().tolist()
        rows, targets = [lesson.rows[i] for i in chosen], lesson.targets[chosen]
        with tempfile.TemporaryFile(dir=self._keys.folder) as file:
            encrypt_group(file, self._converted, self._keys.training, quote, rows, targets)
            self._connection.upload(f"/runs/{status.id}/groups/{number}", file)
