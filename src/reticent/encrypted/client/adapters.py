"""What only the client knows of its runs: their names, their labels, and whether they are good."""

import io
import math
import secrets
import time
from itertools import islice

from pydantic import Field

from reticent.ckks import CkksError, FormatError, RangeError, read_ciphertexts
from reticent.encrypted.client.batch import UntrustedError
from reticent.encrypted.client.connection import Connection, printable
from reticent.encrypted.client.keys import Keys
from reticent.encrypted.lessons import Adapter, refusal
from reticent.encrypted.protocol import Runs, RunStatus
from reticent.encrypted.stored import Stored
from reticent.encrypted.training.quotes import Order
from reticent.encrypted.training.targets import Coding
from reticent.errors import InputError

_DECIMALS = 3  # a raw decryption would reveal the secret key


class Record(Stored):
    name: str
    lesson: str  # a keyed hash of the examples and the order
    order: Order
    coding: Coding
    run: str = Field(default_factory=lambda: secrets.token_hex(16))  # all the server knows it by
    created: float = Field(default_factory=time.time)
    losses: dict[int, float] = Field(default_factory=dict)  # of the windows that were in range
    refusal: str | None = None

    @property
    def good(self) -> bool:
        return self.order.steps in self.losses


class Adapters:
    """Those on one server, and those that were refused."""

    def __init__(self, keys: Keys, connection: Connection) -> None:
        self._keys, self._connection = keys, connection
        self._folder = keys.folder / "adapters"
        self._folder.mkdir(mode=0o700, exist_ok=True)

    def records(self, name: str | None = None) -> list[Record]:
        """Newest first."""
        there, records = self._runs(), map(Record.read, self._folder.glob("*.json"))
        found = (r for r in records if name in (None, r.name) and (r.run in there or r.refusal))
        return sorted(found, key=lambda record: -record.created)

    def strays(self) -> list[str]:
        """Runs that this client started with other keys. They can only be deleted."""
        return [run for run in self._runs() if not (self._folder / f"{run}.json").exists()]

    def save(self, record: Record) -> Record:
        record.write(self._folder / f"{record.run}.json")
        return record

    def remove(self, run: str) -> None:
        self._connection.delete(f"/runs/{run}")
        (self._folder / f"{run}.json").unlink(missing_ok=True)

    def status(self, run: str) -> RunStatus:
        return self._connection.message(RunStatus, f"/runs/{run}")

    def reviewed(self, name: str | None = None) -> list[tuple[Record, Adapter]]:
        """Those that are left once all have been reviewed, newest first."""
        # Oldest first, since a review may remove older ones.
        reviews = {record.run: self.review(record) for record in reversed(self.records(name))}
        return [reviews[record.run] for record in self.records(name) if record.run in reviews]

    def review(self, record: Record) -> tuple[Record, Adapter]:
        """Read the new reports. A refused run is deleted, and a good one replaces older ones."""
        order = record.order
        if not record.refusal:
            status = self.status(record.run)
            for number, window in islice(enumerate(order.windows), len(record.losses), None):
                if window.stop <= status.step and not record.refusal:
                    record = self.save(self._read(record, status, number))
            if record.good:
                for older in self.records(record.name):
                    if older.created < record.created:
                        self.remove(older.run)
        if record.refusal:
            self._connection.delete(f"/runs/{record.run}")
            done = max(record.losses, default=0)
            return record, Adapter(
                record.name, "refused", done, order.steps, record.losses, 0, record.refusal
            )
        problem = status.error and printable(status.error)
        return record, Adapter(
            record.name, status.state, status.step, order.steps, record.losses, status.disk, problem
        )

    def usable(self, name: str) -> Record:
        """The newest good adapter of this name."""
        problem = None
        for known in self.records(name):
            record, adapter = self.review(known)
            if record.good:
                return record
            unfinished = f"It has done {adapter.step} of {adapter.steps} steps."
            problem = problem or adapter.problem or unfinished
        if problem:
            raise InputError(f"The adapter {name} can't be used. {problem}")
        raise unknown(name)

    def _runs(self) -> list[str]:
        return self._connection.message(Runs, "/runs").runs

    def _read(self, record: Record, status: RunStatus, number: int) -> Record:
        """An overflow ruins all that follows it, so the first tally over 1 names the cause."""
        secret, window, quote = self._keys.training, record.order.windows[number], status.quote
        self._connection.download(
            f"/runs/{record.run}/reports/{number}", file := io.BytesIO(), quote.report
        )
        try:
            errors, *tallies = read_ciphertexts(file, secret.parameters)
            for index, (name, tally) in enumerate(zip(quote.ranges, tallies, strict=True)):
                try:
                    largest = abs(secret.decrypt(tally)).max()
                except RangeError:
                    largest = math.inf
                if largest > 1:
                    refused = refusal(printable(name), window, record.order, index < quote.frozen)
                    return record.model_copy(update={"refusal": refused})
            loss = float(secret.decrypt(errors).real.mean()) / (len(window) * quote.shards)
        except FormatError as error:
            raise InputError(f"The server's report is damaged. Run it again. {error}") from None
        except (CkksError, ValueError):
            raise UntrustedError from None
        losses = record.losses | {window.stop: round(loss, _DECIMALS)}
        return record.model_copy(update={"losses": losses})


def unknown(name: str) -> InputError:
    return InputError(
        f"These keys have no adapter named {name} on this server. "
        "`reticent encrypted adapters` lists those that they have."
    )
