"""A training run's folder: clients/NAME/runs/ID/ in the server's state.

run.json         the order and its quote; a run exists once this does
data/group-N     an upload
data/shard-...   what the frozen layers made of one shard
data/step-N      the weights, the moments and the unfinished report after N steps
report-N         the squared errors and the tallies of one window of steps
adapter          the weights after the last step; `data` is then removed
"""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reticent.encrypted.stored import Stored
from reticent.encrypted.training.quotes import Order, Quote
from reticent.errors import InputError


class RunRecord(Stored):
    model: str
    keys: str
    order: Order
    quote: Quote


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord

    @classmethod
    def open(cls, folder: Path) -> "Run | None":
        try:
            return cls(folder, RunRecord.read(folder / "run.json"))
        except (FileNotFoundError, InputError):
            return None

    @classmethod
    def create(cls, folder: Path, record: RunRecord) -> "Run":
        (folder / "data").mkdir(parents=True, exist_ok=True)
        record.write(folder / "run.json")
        return cls(folder, record)

    @property
    def adapter(self) -> Path:
        return self.folder / "adapter"

    def data(self, kind: str, number: int) -> Path:
        return self.folder / "data" / f"{kind}-{number}"

    def report(self, window: int) -> Path:
        return self.folder / f"report-{window}"

    @property
    def step(self) -> int:
        """How many are done."""
        saved = [int(path.name.removeprefix("step-")) for path in self.folder.glob("data/step-*")]
        return self.record.order.steps if self.adapter.exists() else max(saved, default=0)

    @property
    def missing(self) -> list[int]:
        absent = [n for n in range(self.record.quote.groups) if not self.data("group", n).exists()]
        return [] if self.adapter.exists() else absent

    @property
    def disk(self) -> int:
        used = 0
        with suppress(FileNotFoundError):  # the run goes on meanwhile
            for path in self.folder.rglob("[!.]*"):
                with suppress(FileNotFoundError):
                    used += path.stat().st_size
        return used

    def tidy(self) -> None:
        """Remove what a crash left half done, and the data of a run that has ended."""
        for draft in self.folder.rglob(".*"):
            draft.unlink()
        if self.adapter.exists():
            shutil.rmtree(self.folder / "data", ignore_errors=True)
