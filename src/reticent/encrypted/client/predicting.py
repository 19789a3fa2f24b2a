"""Sending rows in batches, until each has a label or a refusal."""

import math
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

from reticent.ckks import FormatError
from reticent.encrypted.client import estimates
from reticent.encrypted.client.batch import AdapterBatch, Batch
from reticent.encrypted.client.connection import Connection, printable
from reticent.encrypted.client.journal import Entry, Journal
from reticent.encrypted.client.keys import Keys
from reticent.encrypted.model.embedding import Pieces
from reticent.encrypted.packing.plan import Batching
from reticent.encrypted.predictions import Prediction
from reticent.encrypted.protocol import Offer
from reticent.encrypted.stored import require_disk
from reticent.encrypted.training.quotes import PredictionQuote
from reticent.errors import InputError
from reticent.progress import Progress

B = TypeVar("B", Batching, PredictionQuote)
_POLL_SECONDS = 0.25
_MOST_AT_ONCE = 3  # a client may have four unfinished jobs, and one may be a training run


@dataclass(frozen=True)
class Predicting:
    connection: Connection
    offer: Offer
    keys: Keys
    journal: Journal
    adapter: str | None  # the id of its run
    progress: Progress

    def run(
        self,
        rows: Sequence[Pieces],
        offered: Sequence[B],
        batch_of: Callable[[B, dict[int, Pieces]], Batch | AdapterBatch],
    ) -> list[Prediction]:
        if not offered:
            raise InputError("The server has too little memory for any batch. Tell its owner.")
        self.progress.note(estimates.of_prediction(len(rows), split(len(rows), offered)))
        self.keys.send(self.connection, self.progress, training=bool(self.adapter))
        waiting, predictions = dict(enumerate(rows, 1)), list[Prediction]()
        at_once = max(1, min(self.offer.ranks, _MOST_AT_ONCE))
        while waiting:
            batching = split(math.ceil(len(waiting) / at_once), offered)[0]
            unsent = iter(waiting.items())
            shares = [dict(islice(unsent, batching.layout.rows)) for _ in range(at_once)]
            batches = [batch_of(batching, share) for share in shares if share]
            sent = [self._send(batch) for batch in batches]
            for batch, (place, entry) in zip(batches, sent, strict=True):
                settled = entry.predictions or self._settle(batch, place, entry.job, len(rows))
                if len(settled) < len(batch.rows):
                    self.progress.note("A row overflowed, so its batch is sent again without it.")
                for prediction in settled:
                    del waiting[prediction.row]
                predictions += settled
        return sorted(predictions, key=lambda prediction: prediction.row)

    @property
    def _query(self) -> dict[str, str]:
        if self.adapter:
            key_id = self.keys.training.key_id.hex()
            return {"model": self.offer.model, "keys": key_id, "adapter": self.adapter}
        return {"model": self.offer.model, "keys": self.keys.id}

    def _send(self, batch: Batch | AdapterBatch) -> tuple[Path, Entry]:
        adapter = [self.adapter] if self.adapter else []
        place, entry = self.journal.open(batch.batching.layout, batch.rows, *adapter)
        if entry.predictions is None and not self.connection.has(job := f"/jobs/{entry.job}"):
            require_disk(batch.batching.upload, self.journal.folder, "Encrypting a batch")
            self.progress.advance("Encrypting", 0, 1)
            with tempfile.TemporaryFile(dir=self.journal.folder) as file:
                batch.encrypt(file)
                rows = batch.batching.layout.rows
                self.connection.upload(
                    job, file, "Uploading", self.progress, rows=rows, **self._query
                )
        return place, entry

    def _settle(
        self, batch: Batch | AdapterBatch, place: Path, job_id: str, rows: int
    ) -> list[Prediction]:
        job = f"/jobs/{job_id}"
        first, last = min(batch.rows), max(batch.rows)
        these = f"row {first:,}" if first == last else f"rows {first:,} to {last:,}"
        with tempfile.TemporaryFile(dir=self.journal.folder) as file:
            try:
                self._await(job_id, f"Classifying {these} of {rows:,}")
                self.connection.download(f"{job}/result", file, batch.batching.download)
                # Before decrypting, so that nothing the server sees next depends on the result.
                self.connection.delete(job)
                predictions = batch.decrypt(file)
            except InputError as error:
                place.unlink(missing_ok=True)  # the next call starts this batch afresh
                if isinstance(error, FormatError):
                    raise InputError(
                        f"The server's result is damaged. Run it again. {error}"
                    ) from None
                raise
        Entry(job=job_id, predictions=predictions).write(place)
        return predictions

    def _await(self, job_id: str, stage: str) -> None:
        while (status := self.connection.status(job_id)).state != "done":
            if status.state == "failed":
                self.connection.delete(f"/jobs/{job_id}")
                raise InputError(
                    f"The server could not run the job: {printable(status.error or '')}"
                )
            others = estimates.counted(status.ahead, "other job", "other jobs")
            doing = f"Waiting for {others}" if status.ahead else stage
            self.progress.advance(doing, round(1000 * status.progress), 1000)
            time.sleep(_POLL_SECONDS)


def split(rows: int, offered: Sequence[B]) -> list[B]:
    """Batches that hold so many rows, in little time."""
    chosen = []
    while rows > 0:
        chosen.append(min(offered, key=lambda b: math.ceil(rows / b.layout.rows) * b.seconds))
        rows -= chosen[-1].layout.rows
    return chosen
