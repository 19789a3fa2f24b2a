"""The CPU back end: numba kernels that release the GIL, shared out over a pool of threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numba
import numpy as np

from reticent.ckks.ring import memory, ntt, sums, winograd
from reticent.ckks.ring.backend import Array, Table

_WORK_PER_THREAD = 1 << 16  # residues; less than this is done before another thread wakes


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="ckks")


os.register_at_fork(after_in_child=_pool.cache_clear)


class CpuBackend:
    """Uses NUMBA_NUM_THREADS threads, which by default is every core that the process may use."""

    def __init__(self) -> None:
        self.threads: int = numba.config.NUMBA_NUM_THREADS

    def empty(self, limbs: int, width: int) -> Array:
        return memory.allocate(limbs * width).reshape(limbs, width)

    def upload(self, array: Any) -> Array:
        return array if isinstance(array, np.ndarray) else array.get()

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def forward(self, rows: Table, degree: int) -> None:
        self._share(ntt.forward, len(rows) * degree, rows, degree)

    def inverse(self, rows: Table, degree: int) -> None:
        self._share(ntt.inverse, len(rows) * degree, rows, degree)

    def products(self, primes: Array, totals: Table, terms: Table, degree: int, /) -> None:
        work = len(primes) * len(terms) * degree // 4
        scratch = self.empty(self.threads, sums.scratch_size())
        self._share(sums.products, work, primes, totals, terms, degree, scratch)

    def mix(self, sources: Table, targets: Table, matrix: Array, degree: int) -> None:
        kernel, size = sums.mix, sums.scratch_size(matrix.shape[1])
        if winograd.applies(sources, targets, matrix.shape[1]):
            kernel, size = winograd.mix, winograd.scratch_size(*matrix.shape)
        scratch = self.empty(self.threads, size)
        self._share(kernel, matrix.size * degree // 8, sources, targets, matrix, degree, scratch)

    def _share(self, kernel: Callable[..., None], work: int, *arguments: Any) -> None:
        workers = max(1, min(self.threads, work // _WORK_PER_THREAD))
        others = [_pool().submit(kernel, *arguments, i, workers) for i in range(1, workers)]
        try:
            kernel(*arguments, 0, workers)
        finally:
            wait(others)  # even on Ctrl-C: they write to memory that our caller may then free
        for other in others:
            other.result()
