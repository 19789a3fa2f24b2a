"""The CUDA back end. It needs CuPy, which compiles kernels.cu once and caches it on disk."""

from importlib.resources import files
from typing import Any

import cupy
import numpy as np

from reticent.ckks.ring.backend import Array, Table

_THREADS = 256
_LOG_TILE = 11  # as in kernels.cu
_TARGETS_PER_THREAD = 8  # likewise


def spare_bytes() -> int:
    """The GPU's free memory, with what CuPy holds for reuse; 0 if there is no GPU."""
    if not cupy.is_available():
        return 0
    return cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()


class CudaBackend:
    """Works on CuPy's current device and stream."""

    def __init__(self) -> None:
        source = files(__package__).joinpath("kernels.cu").read_text("utf-8")
        # Left to itself, the compiler would fuse products whose rounding the kernels depend on.
        module = cupy.RawModule(code=source, options=("--fmad=false",))
        self._forward, self._inverse, self._products, self._mix = map(
            module.get_function, ("forward", "inverse", "products", "mix")
        )

    def empty(self, limbs: int, width: int) -> Array:
        return cupy.empty((limbs, width))

    def upload(self, array: Any) -> Array:
        return cupy.asarray(array) if isinstance(array, np.ndarray) else array

    def address(self, array: Array) -> int:
        return array.data.ptr

    def forward(self, rows: Table, degree: int) -> None:
        self._transform(self._forward, rows, degree, passes=(True, False))

    def inverse(self, rows: Table, degree: int) -> None:
        self._transform(self._inverse, rows, degree, passes=(False, True))

    def products(self, primes: Array, sums: Table, terms: Table, degree: int, /) -> None:
        # Blocks that start together share operands, which they then find in the L2 cache.
        grid = len(sums), -(-degree // _THREADS), len(primes)
        tables = self.upload(np.concatenate([sums.ravel(), terms.ravel()]))
        self._products(grid, (_THREADS,), (primes, tables, degree))

    def mix(self, sources: Table, targets: Table, matrix: Array, degree: int) -> None:
        grid = -(-len(targets) // _TARGETS_PER_THREAD), -(-degree // _THREADS)
        limbs = np.concatenate([sources, targets])
        tables = self.upload(limbs), self.upload(1 / limbs[:, 1])
        largest = float(sources[:, 1].max()) * float(targets[:, 1].max()) / 4
        sizes = len(sources), len(targets), matrix.shape[1], degree
        self._mix(grid, (_THREADS,), (*tables, matrix, largest, *sizes))

    def _transform(self, kernel: Any, rows: Table, degree: int, passes: tuple[bool, bool]) -> None:
        table, log_degree = self.upload(rows), degree.bit_length() - 1
        grid = max(1, degree >> _LOG_TILE), len(rows)
        for across in passes:
            if log_degree > _LOG_TILE or not across:
                kernel(grid, (_THREADS,), (table, log_degree, int(across)))
