"""Primes that admit a negacyclic transform, and their roots of unity."""

from collections.abc import Iterable
from itertools import count
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Whole = TypeVar("Whole", int, NDArray[np.int64])
MAX_PRIME_BITS = 50

# Miller-Rabin with these bases is exact below 3.8e18.
_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23)


def is_prime(n: int) -> bool:
    if n <= _WITNESSES[-1]:
        return n in _WITNESSES
    twos = ((n - 1) & (1 - n)).bit_length() - 1
    for witness in _WITNESSES:
        x = pow(witness, (n - 1) >> twos, n)
        if x != 1 and all(pow(x, 1 << i, n) != n - 1 for i in range(twos)):
            return False
    return True


def find_primes(sizes: Iterable[int], degree: int) -> tuple[int, ...]:
    """For each size in bits, the largest prime under 2^size not yet taken that is 1 mod 2N."""
    latest: dict[int, int] = {}
    found = []
    for size in sizes:
        candidates = count(latest.get(size, 2**size + 1) - 2 * degree, -2 * degree)
        latest[size] = next(q for q in candidates if q < 2 or is_prime(q))
        found.append(latest[size])
    return tuple(found)


def centred(x: Whole, q: int) -> Whole:
    """The residue of x mod q that lies in (-q/2, q/2)."""
    return (x + q // 2) % q - q // 2


def multiples(residues: NDArray[np.int64], factor: int, q: int) -> NDArray[np.int64]:
    """Each residue times `factor` mod q, centred. Both must be under q in size."""
    # Both products wrap around 2^64, but their difference is small and so comes out right.
    return centred(residues * factor - np.rint(residues * (factor / q)).astype(np.int64) * q, q)


def bit_reversal(length: int) -> NDArray[np.int64]:
    """rev(i) for each i below a power of two."""
    order = np.zeros(1, np.int64)
    while len(order) < length:
        order = np.concatenate([2 * order, 2 * order + 1])
    return order


def twiddles(q: int, degree: int) -> NDArray[np.float64]:
    """ψ^rev(i) and ψ^-rev(i), centred, where ψ is the smallest primitive 2N-th root mod q."""
    roots = (pow(base, (q - 1) // (2 * degree), q) for base in count(2))
    some_root = next(root for root in roots if pow(root, degree, q) == q - 1)
    # The odd powers, which fill the upper half, and their negatives are all the primitive roots.
    root = int(np.abs(_powers(some_root, q, degree)[degree // 2 :]).min())
    return np.array([_powers(root, q, degree), _powers(pow(root, -1, q), q, degree)], np.float64)


def _powers(root: int, q: int, degree: int) -> NDArray[np.int64]:
    table = np.ones(1, np.int64)
    while len(table) < degree:
        step = pow(root, degree // (2 * len(table)), q)
        table = np.concatenate([table, multiples(table, step, q)])
    return table
