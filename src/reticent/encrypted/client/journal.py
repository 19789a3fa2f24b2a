"""Which batches were sent and which came back, so that an interrupted prediction resumes."""

import hmac
import secrets
from pathlib import Path

from pydantic import Field

from reticent.encrypted.client.keys import Keys
from reticent.encrypted.predictions import Prediction
from reticent.encrypted.stored import Stored, remove_older

_KEPT_SECONDS = 30 * 24 * 3600  # then the prediction counts as abandoned, and its labels go


class Entry(Stored):
    # The server sees this name, so it says nothing of the texts, not even that they repeat.
    job: str = Field(default_factory=lambda: secrets.token_hex(16))
    predictions: list[Prediction] | None = None


class Journal:
    def __init__(self, keys: Keys) -> None:
        self.folder, self._key = keys.folder / "journal", keys.hash_key
        self.folder.mkdir(mode=0o700, exist_ok=True)
        remove_older(self.folder.iterdir(), _KEPT_SECONDS)
        self._used: list[Path] = []

    def open(self, *batch: object) -> tuple[Path, Entry]:
        """The entry of this batch, new if it has none."""
        path = self.folder / f"{hmac.digest(self._key, repr(batch).encode(), 'sha256').hex()}.json"
        if not path.exists():
            Entry().write(path)
        self._used.append(path)
        return path, Entry.read(path)

    def clear(self) -> None:
        for path in self._used:
            path.unlink(missing_ok=True)
