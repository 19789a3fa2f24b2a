"""The client's part of the model: text to tokens, and tokens to vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from reticent.errors import InputError
from reticent.files.examples import Examples

Pieces = Sequence[list[int]]  # the tokens of a text, or of the two texts of a pair
BLANK: Pieces = [[]]
_AT_ONCE = 1024
# Far more than any language takes. Tokenising a huge cell would take minutes and gigabytes.
_CHARACTERS_PER_TOKEN = 128


class Framed(NamedTuple):
    """Texts padded to one length: (texts, tokens) each."""

    ids: NDArray[np.int64]
    segments: NDArray[np.int64]
    mask: NDArray[np.float32]


@dataclass(frozen=True)
class Embedder:
    tokenizer: Tokenizer
    # words, positions and segments; the norm's gain, shift and epsilon; the ids of [CLS] and [SEP]
    tables: Mapping[str, NDArray[np.generic]]

    @property
    def max_tokens(self) -> int:
        return len(self.tables["positions"])

    def tokenize(self, examples: Examples, truncate: bool) -> list[Pieces]:
        most = _CHARACTERS_PER_TOKEN * self.max_tokens
        rows: list[Pieces] = []

        def refuse(index: int, size: str) -> InputError:
            return examples.rows[index].error(
                f"it has {size}, and the model takes {self.max_tokens} tokens. "
                "Shorten it, or pass --truncate to cut such rows."
            )

        for index, texts in enumerate(examples.texts):
            if not truncate and (size := max(map(len, texts))) > most:
                raise refuse(index, f"{size:,} characters")
        for start in range(0, len(examples.texts), _AT_ONCE):
            columns = zip(*examples.texts[start : start + _AT_ONCE], strict=True)
            encoded = [self._ids([text[:most] for text in column]) for column in columns]
            for pieces in zip(*encoded, strict=True):
                if length(pieces) > self.max_tokens and not truncate:
                    raise refuse(len(rows), f"{length(pieces)} tokens")
                rows.append(self.cut(pieces))
        return rows

    def _ids(self, texts: list[str]) -> list[list[int]]:
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def cut(self, pieces: Pieces) -> Pieces:
        """Drop tokens from the end, of the longer text first."""
        room = self.max_tokens - 1 - len(pieces)
        if len(pieces) == 1:
            return [pieces[0][:room]]
        half = (room + (len(pieces[0]) > len(pieces[1]))) // 2
        first = pieces[0][: max(room - len(pieces[1]), half)]
        return [first, pieces[1][: room - len(first)]]

    def frame(self, rows: Sequence[Pieces], tokens: int | None = None) -> Framed:
        start, separator = self.tables["marks"].tolist()
        ids, segments, mask = np.zeros((3, len(rows), tokens or max(map(length, rows))), np.int64)
        for row, pieces in enumerate(rows):
            end = length(pieces)
            ids[row, :end] = [start, *(i for piece in pieces for i in (*piece, separator))]
            segments[row, len(pieces[0]) + 2 : end] = 1
            mask[row, :end] = 1
        return Framed(ids, segments, mask.astype(np.float32))

    def embed(self, framed: Framed) -> NDArray[np.float32]:
        """(texts, tokens, width).

        Padding is a copy of the first token. Nothing attends to it, so it stays a copy in every
        layer, and can't leave a range unless the text does.
        """
        table = {name: np.asarray(array, np.float32) for name, array in self.tables.items()}
        real = framed.mask.astype(bool)
        places = np.arange(real.shape[1]) * real
        x = table["words"][np.where(real, framed.ids, framed.ids[:, :1])]
        x += table["positions"][places] + table["segments"][framed.segments]
        x -= x.mean(-1, keepdims=True)
        x /= np.sqrt(np.square(x).mean(-1, keepdims=True) + table["epsilon"])
        return x * table["gain"] + table["shift"]


def length(pieces: Pieces) -> int:
    """With [CLS], and a [SEP] after each text."""
    return 1 + len(pieces) + sum(map(len, pieces))
