"""Recycled memory for limbs. Faulting in fresh pages would add a quarter to a key switch."""

import mmap
import weakref
from contextlib import suppress
from itertools import count

import numpy as np
from numpy.typing import NDArray

_IDLE_LIMIT = 3 << 26  # float64s: 1.5 GiB, which one bootstrap at ring 2^16 goes through
_WORTH_KEEPING = 1 << 15

# By id, oldest first. Finalisers run on any thread and at any moment, so there is no lock:
# whoever pops a block owns it.
_idle: dict[int, NDArray[np.float64]] = {}
_serial = count()


def allocate(size: int) -> NDArray[np.float64]:
    """Uninitialised float64s, aligned so that no vector straddles cache lines."""
    if size < _WORTH_KEEPING:
        return _aligned(size)
    block = _take(size)
    # Views of `lease` keep it alive. Without the memoryview they would refer to `block` instead.
    lease = np.frombuffer(block.data, np.float64, size)
    weakref.finalize(lease, _release, block)
    return lease


def _aligned(size: int) -> NDArray[np.float64]:
    raw = np.empty(size + 8)
    return raw[-raw.ctypes.data % 64 // 8 :][:size]


def _take(size: int) -> NDArray[np.float64]:
    for key, block in reversed(_idle.copy().items()):
        if size <= block.size <= size * 1.25 and _idle.pop(key, None) is not None:
            return block
    # Blocks that all began on a page boundary would compete for the same few cache sets.
    skipped = next(_serial) * 584 % 8192
    return _mapped(size + skipped)[skipped:]


def _mapped(size: int) -> NDArray[np.float64]:
    """Straight from the system, and back to it when freed. malloc would keep gigabytes of gaps."""
    pages = mmap.mmap(-1, 8 * size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # only Linux has huge pages, and may have them off
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.float64)


def _release(block: NDArray[np.float64]) -> None:
    _idle[id(block)] = block
    blocks = _idle.copy()
    excess = sum(map(len, blocks.values())) - _IDLE_LIMIT
    for key, oldest in blocks.items():
        if excess <= 0:
            break
        excess -= len(oldest)
        _idle.pop(key, None)
