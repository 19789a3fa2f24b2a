"""Where each feature of each token of each text lies in the ciphertexts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]  # real or complex


@dataclass(frozen=True)
class Layout:
    """Slot (token × rows + row) × lanes + lane of ciphertext c holds feature c × lanes + lane.

    Tokens come first, so a rotation moves them in a cycle. Lanes come last, so weights repeat
    with a short period and encode quickly. With one lane, a weight matrix needs no rotation.
    All four numbers are powers of two.

    A slot is a complex number. With `pairs`, the server uses its imaginary part too, where that
    saves work: a paired ciphertext c is block 2c plus i times block 2c + 1. That takes a key
    for conjugation. The inputs and the results are never paired.
    """

    tokens: int
    rows: int  # the texts in a batch
    lanes: int  # the features in a ciphertext
    replicas: int = 1  # of all that, in slots that one text leaves spare; they share the attention
    pairs: bool = False

    @property
    def stride(self) -> int:
        """From a token to the next."""
        return self.rows * self.lanes

    @property
    def period(self) -> int:
        return self.tokens * self.stride

    def blocks(self, features: int) -> int:
        """The ciphertexts that hold so many features."""
        return -(-features // self.lanes)

    def pack(self, x: NDArray[np.float32], block: int) -> Values:
        """The slots of one ciphertext, from (rows, tokens, features)."""
        part = x[:, :, block * self.lanes : (block + 1) * self.lanes]
        slots = np.zeros((self.tokens, self.rows, self.lanes))
        slots[:, :, : part.shape[2]] = part.transpose(1, 0, 2)
        return slots.ravel()

    def unpack(self, slots: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """(rows, places, lanes). The places are the tokens, in each replica."""
        return slots.reshape(-1, self.rows, self.lanes).transpose(1, 0, 2)


def layouts_for(tokens: int, width: int, slots: int, pairs: bool = False) -> list[Layout]:
    """From the one for a single text to the one for the largest batch."""
    tokens = 1 << (tokens - 1).bit_length()
    room = slots // tokens
    widest = min(1 << (width - 1).bit_length(), room)
    single = Layout(tokens, 1, widest, min(room // widest, tokens), pairs)
    lanes = [widest >> shift for shift in range(0, widest.bit_length(), 2) if widest >> shift > 2]
    batched = [Layout(tokens, room // n, n, 1, pairs) for n in [*lanes, 1]]
    return list(dict.fromkeys([single, *batched]))
