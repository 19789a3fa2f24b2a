"""The machine's main memory, or in a container as much of it as that may use."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_CGROUP = Path("/sys/fs/cgroup")


class Memory(NamedTuple):
    """In bytes."""

    total: int
    free: int


def main_memory() -> Memory:
    machine = psutil.virtual_memory()
    with suppress(OSError, ValueError):  # no container, or its limit is "max"
        limit = int((_CGROUP / "memory.max").read_text())
        used = dict(map(str.split, (_CGROUP / "memory.stat").read_text().splitlines()))
        # Cached files count against the limit too, but give way.
        return Memory(min(machine.total, limit), min(machine.available, limit - int(used["anon"])))
    return Memory(machine.total, machine.available)
