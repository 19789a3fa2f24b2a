"""Limbs as bits: each residue plus (q - 1)/2, in as many bits as q has, lowest bit first."""

import numpy as np
from numpy.typing import NDArray

from reticent.ckks.errors import FormatError
from reticent.ckks.ring.modular import kernel


def pack(limb: NDArray[np.float64], q: int) -> bytes:
    words = np.zeros(len(limb) * q.bit_length() // 64, np.uint64)
    _pack(limb, q // 2, q.bit_length(), words)
    return words.astype("<u8", copy=False).tobytes()


def unpack(packed: bytes, q: int, limb: NDArray[np.float64]) -> None:
    """Fill `limb` from exactly len(limb) times bits(q) bits."""
    words = np.frombuffer(packed, "<u8").astype(np.uint64, copy=False)
    _unpack(words, q // 2, q.bit_length(), limb)
    if limb.max() > q // 2:
        raise FormatError("The file is corrupt: a residue is larger than its prime.")


@kernel
def _pack(limb: NDArray[np.float64], half: int, bits: int, words: NDArray[np.uint64]) -> None:
    for i in range(len(limb)):
        value, word, shift = np.uint64(limb[i] + half), i * bits >> 6, i * bits & 63
        words[word] |= value << np.uint64(shift)
        if shift + bits > 64:
            words[word + 1] = value >> np.uint64(64 - shift)


@kernel
def _unpack(words: NDArray[np.uint64], half: int, bits: int, limb: NDArray[np.float64]) -> None:
    for i in range(len(limb)):
        word, shift = i * bits >> 6, i * bits & 63
        value = words[word] >> np.uint64(shift)
        if shift + bits > 64:
            value |= words[word + 1] << np.uint64(64 - shift)
        limb[i] = np.int64(value & np.uint64((1 << bits) - 1)) - half
