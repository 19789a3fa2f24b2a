"""Predictions and training on a server that sees only ciphertexts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from reticent.encrypted.client.adapters import Adapters, unknown
from reticent.encrypted.client.batch import AdapterBatch, Batch
from reticent.encrypted.client.connection import Connection
from reticent.encrypted.client.journal import Journal
from reticent.encrypted.client.keys import Keys
from reticent.encrypted.client.local import local_server
from reticent.encrypted.client.predicting import Predicting
from reticent.encrypted.client.training import Tuition
from reticent.encrypted.converted import Converted
from reticent.encrypted.lessons import Adapter, check_name, read_lesson
from reticent.encrypted.model.labels import TaskKind
from reticent.encrypted.predictions import Prediction, read_rows, write_predictions
from reticent.encrypted.protocol import Offer, PredictionQuotes
from reticent.encrypted.stored import StrPath
from reticent.encrypted.training.recipe import Recipe
from reticent.errors import InputError
from reticent.files.tables import Source
from reticent.progress import SILENT, Progress


class Client:
    """Without `server`, each call starts one as a child process on loopback.

    `token` defaults to $RETICENT_TOKEN.
    """

    def __init__(
        self,
        converted: StrPath,
        keys: StrPath,
        *,
        server: str | None = None,
        token: str | None = None,
        progress: Progress = SILENT,
    ) -> None:
        self._converted = Converted(converted)
        self._keys = Keys(keys, self._converted)
        self._server, self._token, self._progress = server, token, progress

    def predict(
        self,
        texts: Source,
        *,
        adapter: str | None = None,
        columns: Sequence[str] = (),
        truncate: bool = False,
        out: StrPath | None = None,
    ) -> list[Prediction]:
        """A prediction for each row of a file, or for each text, pair or record of an iterable.

        A row that left a polynomial's range gets no label. After an interruption, the same call
        takes up the jobs that were sent.
        """
        converted, keys, journal = self._converted, self._keys, Journal(self._keys)
        if adapter is None:
            rows = read_rows(converted, converted.task, texts, columns, truncate, out)
            with self._connect() as (connection, offer):
                batchings = converted.manifest.plan.batchings
                offered = [batching for batching in batchings if batching.layout.rows in offer.rows]
                predicting = Predicting(connection, offer, keys, journal, None, self._progress)
                predictions = predicting.run(rows, offered, partial(Batch, converted, keys.secret))
        else:
            secret = keys.training
            with self._connect() as (connection, offer):
                record = Adapters(keys, connection).usable(adapter)
                rows = read_rows(converted, record.coding.task, texts, columns, truncate, out)
                quoted = connection.message(PredictionQuotes, f"/runs/{record.run}/predictions")
                predicting = Predicting(
                    connection, offer, keys, journal, record.run, self._progress
                )
                batch_of = partial(AdapterBatch, converted, secret, coding=record.coding)
                predictions = predicting.run(rows, quoted.quotes, batch_of)
        if out is not None:
            write_predictions(predictions, out)
        journal.clear()
        return predictions

    def train(
        self,
        examples: Source,
        adapter: str,
        *,
        replace: bool = False,
        wait: bool = True,
        columns: Sequence[str] = (),
        label_column: str | None = None,
        task: TaskKind | None = None,
        truncate: bool = False,
        **settings: Any,
    ) -> Adapter:
        """Upload labelled texts, and have the server train an adapter on them.

        `settings` are `layers`, `steps`, `batch`, `rate`, `rank`, `decay` and `seed`. Without
        `wait` it returns after the upload. After an interruption, the same call takes up the run.
        """
        check_name(adapter)
        recipe, converted = Recipe.of(**settings), self._converted
        _ = self._keys.training  # refused now if they are missing
        if not (wait or self._server):
            raise InputError("The local server ends with this command. To detach, name a --server.")
        lesson = read_lesson(
            converted, examples, recipe, columns, label_column, task, truncate, self._progress
        )
        with self._connect() as (connection, _offer):
            tuition = Tuition(converted, self._keys, connection, self._progress)
            record = tuition.enrol(adapter, lesson, replace)
            tuition.start(record, lesson)
            return tuition.follow(record, wait)

    def adapters(self) -> list[Adapter]:
        """With their progress and loss curves. One made with other keys is named by its id."""
        with self._connect() as (connection, _):
            adapters = Adapters(self._keys, connection)
            strays = [
                Adapter(s.id, s.state, s.step, s.order.steps, disk=s.disk)
                for s in map(adapters.status, adapters.strays())
            ]
            return [adapter for _, adapter in adapters.reviewed()] + strays

    def delete(self, adapter: str) -> None:
        """Stop its training, and remove it and its examples from the server."""
        with self._connect() as (connection, _):
            adapters = Adapters(self._keys, connection)
            runs = [record.run for record in adapters.records(adapter)]
            runs = runs or [run for run in adapters.strays() if run == adapter]
            if not runs:
                raise unknown(adapter)
            for run in runs:
                adapters.remove(run)

    @contextmanager
    def _connect(self) -> Iterator[tuple[Connection, Offer]]:
        with (
            local_server(self._converted.folder, self._keys.folder)
            if self._server is None
            else Connection(self._server, self._token)
        ) as connection:
            if (offer := connection.offer()).model != self._converted.fingerprint:
                raise InputError(
                    f"The server runs another model than {self._converted.folder}. Get its own "
                    "with `reticent encrypted fetch`, and make keys for that."
                )
            yield connection, offer
