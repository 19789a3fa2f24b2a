"""A proof that no text can send the first layer's kernel out of its range.

There a query or a key depends only on its token and its place (position and segment), so there are
finitely many: 4 million for BERT at 64 tokens. Padding is one of them. Two that lie at r and s from
a common centre are at most r + s apart, so only the outermost pairs have to be measured.
"""

from dataclasses import replace

import torch
from torch import Tensor

from reticent.encrypted.model.embedding import Embedder
from reticent.encrypted.model.ranges import KERNEL_REACH
from reticent.encrypted.model.weights import Transformer

_ROUNDING = 1.01  # covers float32 here, and the noise of CKKS
_AT_ONCE = 512
_MOST_KEYS = 1 << 18  # with more, or with more pairs, a wider kernel is cheaper than the proof
_MOST_PAIRS = 1 << 30


def bounded(model: Transformer, embedder: Embedder) -> Transformer:
    """With as many squarings in its first layer as the worst of all texts needs."""
    first, *later = model.layers
    inputs, squarings = _Inputs(embedder), first.squarings
    for start in range(0, len(first.query.bias), first.head_width):
        head = slice(start, start + first.head_width)
        queries, keys = (_Points(inputs, w[head], b[head]) for w, b in (first.query, first.key))
        centre = (queries.typical() + keys.typical()) / 2
        sides = queries, queries.radii(centre), keys, keys.radii(centre)
        while not _within(*sides, _reach(first.head_width, squarings)):
            squarings += 1
    return replace(model, layers=(replace(first, squarings=squarings), *later))


def _reach(head_width: int, squarings: int) -> float:
    """The largest |q - k| in range."""
    return float(2 * head_width**0.5 * 2**squarings * KERNEL_REACH / _ROUNDING) ** 0.5


class _Inputs:
    """Token i at place j is embedded as gain (words[i] + places[j]) / spreads[i, j] + shift."""

    def __init__(self, embedder: Embedder) -> None:
        table = {name: torch.tensor(array).float() for name, array in embedder.tables.items()}
        places = (table["positions"] + table["segments"][:, None]).flatten(0, 1)
        self.words, self.places = (a - a.mean(1, keepdim=True) for a in (table["words"], places))
        variances = _squared_sums(self.words, self.places) / places.shape[1]
        self.spreads = (variances + table["epsilon"]).sqrt()
        self.gain, self.shift = table["gain"], table["shift"]


class _Points:
    """A head's queries, or its keys, for all inputs. They are numbered by token, then place."""

    def __init__(self, inputs: _Inputs, weight: Tensor, bias: Tensor) -> None:
        scaled = weight * inputs.gain
        self._words, self._places = inputs.words @ scaled.T, inputs.places @ scaled.T
        self._offset = weight @ inputs.shift + bias
        self._spreads = inputs.spreads

    def __getitem__(self, numbers: Tensor) -> Tensor:
        i, j = numbers // len(self._places), numbers % len(self._places)
        return (self._words[i] + self._places[j]) / self._spreads[i, j, None] + self._offset

    def typical(self) -> Tensor:
        return (self._words.mean(0) + self._places.mean(0)) / self._spreads.mean() + self._offset

    def radii(self, centre: Tensor) -> Tensor:
        e = self._offset - centre
        cross = (self._words @ e)[:, None] + self._places @ e
        squares = _squared_sums(self._words, self._places) / self._spreads + 2 * cross
        return (squares / self._spreads + e @ e).relu().sqrt().flatten()


def _squared_sums(a: Tensor, b: Tensor) -> Tensor:
    """|a_i + b_j|²."""
    return torch.cdist(a, -b).square()


def _within(
    queries: _Points, query_radii: Tensor, keys: _Points, key_radii: Tensor, reach: float
) -> bool:
    """Whether every query is shown to be within `reach` of every key."""
    outer_queries = _outermost(query_radii, reach - key_radii.max())
    outer_keys = _outermost(key_radii, reach - query_radii.max())
    if not len(outer_queries):
        return True
    blocks, radii = outer_queries.split(_AT_ONCE), key_radii[outer_keys]
    # For each block, the number of keys that its outermost query might not reach.
    counts = torch.searchsorted(-radii, query_radii[outer_queries[::_AT_ONCE]] - reach, right=True)
    if len(outer_keys) > _MOST_KEYS or counts.sum() * _AT_ONCE > _MOST_PAIRS:
        return False
    far = keys[outer_keys]
    return all(
        torch.cdist(queries[block], far[:count]).le(reach).all()
        for block, count in zip(blocks, counts, strict=True)
    )


def _outermost(radii: Tensor, beyond: Tensor) -> Tensor:
    """The numbers of the points beyond this radius, farthest first."""
    numbers = (radii > beyond).nonzero()[:, 0]
    return numbers[radii[numbers].argsort(descending=True)]
