"""Randomness. Whatever is secret comes straight from the operating system, and has no seed."""

import math
import os
import secrets
from fractions import Fraction
from itertools import accumulate

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from reticent.ckks.ring.modular import kernel
from reticent.ckks.ring.poly import Poly
from reticent.ckks.ring.ring import Ring
from reticent.ckks.scheme.security import NOISE_DEVIATION

SEED_BYTES = 32
_WORDS_AT_ONCE = 8200  # they stay in cache, and eight times this fills a limb of ring 2^16


def _gaussian_thresholds() -> NDArray[np.uint64]:
    """2^64 P(x <= k) for k from -29 to 28. The mass beyond ±29 is under 2^-64."""
    weights = [Fraction(math.exp(-(k**2) / (2 * NOISE_DEVIATION**2))) for k in range(-29, 30)]
    total = sum(weights)
    return np.array([int(below / total * 2**64) for below in accumulate(weights[:-1])], np.uint64)


_THRESHOLDS = _gaussian_thresholds()


def _words(count: int) -> NDArray[np.uint64]:
    return np.frombuffer(os.urandom(8 * count), np.uint64)


def gaussian(count: int) -> NDArray[np.float64]:
    """The discrete Gaussian of deviation 3.2, by inverting its distribution function."""
    return np.searchsorted(_THRESHOLDS, _words(count), side="right").astype(np.float64) - 29


def ternary(count: int) -> NDArray[np.float64]:
    """Uniform on -1, 0 and 1, to within 2^-64."""
    return (_words(count) % 3).astype(np.float64) - 1


def sparse_ternary(count: int, weight: int) -> NDArray[np.float64]:
    """Uniform among the vectors with `weight` entries of ±1 and zeros elsewhere."""
    values = np.zeros(count)
    for place in secrets.SystemRandom().sample(range(count), weight):
        values[place] = secrets.choice((-1, 1))
    return values


def new_seed() -> bytes:
    return os.urandom(SEED_BYTES)


def expand(ring: Ring, seed: bytes, index: int, basis: range) -> Poly:
    """The `index`th uniform polynomial of a public seed. This is part of the stored format.

    Each limb has its own AES-256-CTR stream, so dropping limbs leaves the others as they were.
    The stream's words are cut to the length of q, and those that are q or more are skipped.
    """
    poly = ring.empty(basis)
    zeros = bytes(8 * min(ring.degree + 64, _WORDS_AT_ONCE))
    for limb, q in zip(poly.limbs, ring.moduli(basis), strict=True):
        counter = q.to_bytes(8, "big") + index.to_bytes(4, "big") + bytes(4)
        stream = Cipher(algorithms.AES256(seed), modes.CTR(counter)).encryptor()
        filled = 0
        while filled < ring.degree:
            words = np.frombuffer(stream.update(zeros), "<i8").astype(np.int64, copy=False)
            filled += _accept(words, q, (1 << q.bit_length()) - 1, limb[filled:])
    return poly


@kernel
def _accept(words: NDArray[np.int64], q: int, mask: int, residues: NDArray[np.float64]) -> int:
    """Fill `residues` from its start, as far as the words reach, and say how far."""
    filled = 0
    for word in words:
        if word & mask < q:
            residues[filled] = (word & mask) - q // 2
            filled += 1
            if filled == len(residues):
                break
    return filled
