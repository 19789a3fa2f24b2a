"""Bytes and tensors between the ranks, over Gloo. Nothing is pickled."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import safetensors.torch
import torch
from torch import Tensor, distributed

PATIENCE = timedelta(hours=6)  # for the others' share of a stage; a dead process is seen at once


@dataclass(frozen=True)
class Group:
    rank: int
    size: int
    handle: "distributed.ProcessGroup | None"  # none for the default group

    def pool(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Everyone's tensors, whose names must differ."""
        own = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
        pooled: dict[str, Tensor] = {}
        for content in self.exchange(safetensors.torch.save(own)):
            pooled |= safetensors.torch.load(content)
        return pooled

    def exchange(self, content: bytes) -> list[bytes]:
        """Everyone's bytes. torch's own collectives for objects would unpickle them."""
        sizes = [int(size) for size in self._gather(torch.tensor([len(content)]))]
        padded = torch.frombuffer(bytearray(content.ljust(max(sizes))), dtype=torch.uint8)
        found = zip(self._gather(padded), sizes, strict=True)
        return [tensor[:size].numpy().tobytes() for tensor, size in found]

    def _gather(self, tensor: Tensor) -> list[Tensor]:
        gathered = [torch.empty_like(tensor) for _ in range(self.size)]
        try:
            distributed.all_gather(gathered, tensor, self.handle)
        except RuntimeError:
            raise ConnectionError(f"Rank {self.rank} has lost another worker") from None
        return gathered


@contextmanager
def connected() -> Iterator[Group]:
    """A process group that the caller's program has started is left as it is."""
    handle = None
    if distributed.is_initialized():
        handle = distributed.new_group(backend="gloo", timeout=PATIENCE)
    else:
        distributed.init_process_group("gloo", timeout=PATIENCE)
    try:
        yield Group(distributed.get_rank(), distributed.get_world_size(), handle)
    finally:
        distributed.destroy_process_group(handle)
