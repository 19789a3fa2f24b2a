"""One process's part in a training run, and predictions with its adapter."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from pathlib import Path

from reticent.ckks import Ciphertext
from reticent.encrypted.converted import Converted
from reticent.encrypted.server.files import load, save, uploaded
from reticent.encrypted.server.keyring import Keyring
from reticent.encrypted.server.runs import Run
from reticent.encrypted.training.packed.machine import CkksTraining, training_keys
from reticent.encrypted.training.quotes import (
    Order,
    Packing,
    PredictionQuote,
    prediction_quotes,
    prediction_timeline,
    programs_for,
)
from reticent.encrypted.training.trainer import Programs, Trainer
from reticent.errors import InputError

Ciphertexts = list[Ciphertext]


@lru_cache(8)
def planned(converted: Converted, order: Order, rows: int) -> Programs:
    return programs_for(converted.model, converted.embedder.max_tokens, order, rows)


@lru_cache(8)
def offered(converted: Converted, run: Run, memory: float) -> list[PredictionQuote]:
    programs = planned(converted, run.record.order, run.record.quote.shard.rows)
    return prediction_quotes(programs, converted.manifest.activation_limits, memory)


class Training:
    """`pulse` is called before each operation, and may raise to give up."""

    def __init__(self, converted: Converted, keyring: Keyring, run: Run, keys: Path) -> None:
        self.run = run
        self.pulse: Callable[[], None] = lambda: None
        self._order, self._quote = run.record.order, run.record.quote
        self._programs = planned(converted, self._order, self._quote.shard.rows)
        self.parameters, self._bound = self._programs.parameters, converted.manifest.feature_bound
        needs = training_keys(self.parameters)
        machine = keyring.machine(CkksTraining, keys, needs, needs, self._quote.memory)
        self._device = machine.device
        machine.forget()
        self.trainer = Trainer(self._programs, machine, self._around)
        self._group: Iterator[tuple[int, Ciphertexts]] = iter(())
        self._coming: Sequence[int] = ()

    def resume(self, step: int) -> tuple[Ciphertexts, Ciphertexts]:
        """The state after so many steps, and the sum of the reports since the last window."""
        path, size = self.run.data("step", step), 3 * self.trainer.operations.store.size
        if step == 0 and not path.exists():
            fresh = next(self._upload(self.run.data("group", 0), self._quote))
            save(path, self.trainer.start(fresh))
        saved = load(path, self.parameters, self._device)
        return saved[:size], saved[size:]

    def gradient(self, state: Ciphertexts, step: int, shards: Sequence[int]) -> Ciphertexts:
        """Summed over these shards of the step's batch."""
        total: list[Ciphertexts] = []
        for shard in shards:
            gradient = self.trainer.gradient(state, self._shard(step, shard))
            total = [self.trainer.added([*total, gradient])]
        return total[0]

    def predict(
        self, quote: PredictionQuote, source: Path, target: Path, report: Callable[[float], None]
    ) -> None:
        """`report` hears the share of the work that is done."""
        timeline = iter(prediction_timeline(self._programs, quote.group))
        self.pulse = lambda: report(next(timeline, 1.0))
        stored = load(self.run.adapter, self.parameters, self._device)
        upload = self._upload(source, quote)
        save(target, self.trainer.predict(stored, upload, quote.group, self._bound))

    def shelve(self) -> None:
        """Store the rest of the group in hand, to free its memory."""
        if (self.run.folder / "data").exists():
            for _, (number, prepared) in zip(self._coming, self._group, strict=False):
                save(self._path(number), prepared)
        self._group, self._coming = iter(()), ()

    def _shard(self, step: int, shard: int) -> Ciphertexts:
        """The frozen layers run when a group is first needed. What will serve again is stored."""
        batch = step % self._order.batches
        path = self._path(batch * self._quote.shards + shard)
        stored, again = path.exists(), step + self._order.batches < self._order.steps
        prepared = (
            load(path, self.parameters, self._device) if stored else self._prepare(batch, shard)
        )
        if not again:
            path.unlink(missing_ok=True)
        elif not stored:
            save(path, prepared)
        return prepared

    def _prepare(self, batch: int, shard: int) -> Ciphertexts:
        shards, size = self._quote.shards, self._quote.group
        if (wanted := batch * shards + shard) not in self._coming:
            self.shelve()
            first = batch - batch % size
            batches = range(first, min(first + size, self._order.batches))
            group = self.run.data("group", batch // size * shards + shard)
            results = self.trainer.prepare(self._upload(group, self._quote), size, self._bound)
            self._coming = [number * shards + shard for number in batches]
            self._group = zip(self._coming, results, strict=False)
        prepared = next(found for number, found in self._group if number == wanted)
        self._coming = [number for number in self._coming if number > wanted]
        if not self._coming:
            self._group = iter(())
        return prepared

    def _path(self, shard: int) -> Path:
        """Named for what it holds, which another release may plan otherwise."""
        program = self._programs.step
        held = [(n.op, program.sizes[n], program.needed[n]) for n in self._programs.constants]
        return self.run.data(f"shard-{hashlib.sha256(repr(held).encode()).hexdigest()[:8]}", shard)

    def _upload(self, path: Path, packing: Packing) -> Iterator[Ciphertext]:
        top = self.parameters.top_level
        expected = self.run.record.keys, top, packing.ciphertexts
        try:
            return uploaded(path, self.parameters, self._device, *expected)
        except InputError:
            path.unlink(missing_ok=True)  # so that the client uploads it again
            raise

    def _around(self, _: str) -> AbstractContextManager[None]:
        self.pulse()
        return nullcontext()
