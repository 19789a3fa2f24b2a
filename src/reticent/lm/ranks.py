"""Work shared between the processes that `torchrun` or `accelerate launch` started.

Every rank runs the whole job, and they part only inside `Ranks.split`. The units of work don't
depend on the number of ranks, so neither do the results.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import safetensors.torch
import torch
from torch import Tensor, distributed

from reticent.errors import InputError
from reticent.progress import SILENT, Progress

T = TypeVar("T")
Tensors = dict[str, Tensor]

PATIENCE = timedelta(hours=6)  # for the others' share of a stage; a dead process is seen at once


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    group: "distributed.ProcessGroup | None" = None

    @property
    def first(self) -> bool:
        """Whether this is the rank that writes the report."""
        return self.rank == 0

    def split(
        self,
        units: Sequence[T],
        compute: Callable[[T], Tensors],
        progress: Progress = SILENT,
        stage: str = "",
    ) -> list[Tensors]:
        """Every unit's result, each computed by one rank. `compute` must not split again."""
        own = [compute(unit) for unit in progress.track(stage, units[self.rank :: self.size])]
        if self.size == 1:
            return own
        flat = {
            f"{self.rank + place * self.size} {name}": tensor.cpu().contiguous().clone()
            for place, result in enumerate(own)
            for name, tensor in result.items()
        }
        results: list[Tensors] = [{} for _ in units]
        for content in self._exchange(safetensors.torch.save(flat)):
            for label, tensor in safetensors.torch.load(content).items():
                index, _, name = label.partition(" ")
                results[int(index)][name] = tensor
        return results

    def agree(self, what: str, *values: object) -> None:
        """Refuse to mix the work of ranks whose `values` differ."""
        if self.size == 1:
            return
        digests = self._exchange(hashlib.sha256(repr(values).encode()).digest())
        if odd := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
            raise InputError(
                f"Ranks 0 and {odd[0]} differ in their {what}. Start the same command everywhere, "
                "on the same files and the same kind of hardware."
            )

    def _exchange(self, content: bytes) -> list[bytes]:
        """Everyone's bytes. torch's own collectives for objects would unpickle them."""
        sizes = [int(size) for size in self._gather(torch.tensor([len(content)]))]
        padded = torch.frombuffer(bytearray(content.ljust(max(sizes))), dtype=torch.uint8)
        found = zip(self._gather(padded), sizes, strict=True)
        return [tensor[:size].numpy().tobytes() for tensor, size in found]

    def _gather(self, tensor: Tensor) -> list[Tensor]:
        gathered = [torch.empty_like(tensor) for _ in range(self.size)]
        try:
            distributed.all_gather(gathered, tensor, self.group)
        except RuntimeError:
            raise ConnectionError(f"Rank {self.rank} has lost another worker") from None
        return gathered


ALONE = Ranks()


@contextmanager
def joined(wanted: bool) -> Iterator[Ranks]:
    """The launcher's ranks, if they are `wanted` and there are any. Results travel over Gloo."""
    started = distributed.is_available() and distributed.is_initialized()
    if not wanted or not (started or launched()):
        yield ALONE
        return
    group = None
    if started:
        group = distributed.new_group(backend="gloo", timeout=PATIENCE)
    else:
        distributed.init_process_group("gloo", timeout=PATIENCE)
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size(), group)
    finally:
        distributed.destroy_process_group(group)


def launched() -> bool:
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
