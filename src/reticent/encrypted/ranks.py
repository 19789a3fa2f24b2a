"""Messages between the processes that torchrun or accelerate started. Nothing is pickled."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch
from torch import distributed

_PATIENCE = timedelta(days=3650)  # a rank waits for work for as long as the server runs


class Ranks:
    def __init__(self, group: distributed.ProcessGroup) -> None:
        self.rank, self.size, self._group = group.rank(), group.size(), group

    def send(self, rank: int, message: bytes) -> None:
        with _watching(rank):
            distributed.send(torch.tensor([len(message)]), rank, self._group)
            if message:
                body = torch.frombuffer(bytearray(message), dtype=torch.uint8)
                distributed.send(body, rank, self._group)

    def receive(self, rank: int) -> bytes:
        with _watching(rank):
            size = torch.tensor([0])
            distributed.recv(size, rank, self._group)
            body = torch.empty(int(size), dtype=torch.uint8)
            if len(body):
                distributed.recv(body, rank, self._group)
        return body.numpy().tobytes()


@contextmanager
def joined() -> Iterator[Ranks]:
    """When rank 0 leaves, it dismisses the others with an empty message."""
    distributed.init_process_group("gloo")
    group = distributed.new_group(timeout=_PATIENCE)
    assert isinstance(group, distributed.ProcessGroup)
    ranks = Ranks(group)
    try:
        yield ranks
    finally:
        if ranks.rank == 0:
            for rank in range(1, ranks.size):
                with suppress(ConnectionError):
                    ranks.send(rank, b"")
        distributed.destroy_process_group()


@contextmanager
def _watching(rank: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError:
        raise ConnectionError(f"The server's process of rank {rank} was lost") from None
