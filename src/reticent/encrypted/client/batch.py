"""One batch of texts: into ciphertexts, and from the results to labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from reticent.ckks import Ciphertext, RangeError, read_ciphertexts, write_ciphertexts
from reticent.ckks.secret import SecretKey
from reticent.encrypted.client.connection import printable
from reticent.encrypted.converted import Converted
from reticent.encrypted.model.embedding import BLANK, Pieces
from reticent.encrypted.model.ranges import Range
from reticent.encrypted.model.weights import Array
from reticent.encrypted.packing.layout import Layout, Values
from reticent.encrypted.packing.plan import Batching
from reticent.encrypted.predictions import Prediction
from reticent.encrypted.training.quotes import Packing, PredictionQuote
from reticent.encrypted.training.targets import Coding
from reticent.encrypted.training.upload import upload_slots
from reticent.errors import InputError

_TOLERANCE = 0.02  # on an output of size 1; far above the noise, and far below a wrong answer

Readings = Iterator[Array]
"""Each row's extent in every witness, and last its outputs. Each is decrypted when asked for."""


class UntrustedError(InputError):
    def __init__(self) -> None:
        super().__init__(
            "The server's result fails the client's checks, so no label is given. The server "
            "may be faulty, or run other weights than it says. Make new keys before trying again."
        )


@dataclass(frozen=True)
class Batch:
    converted: Converted
    secret: SecretKey
    batching: Batching
    rows: Mapping[int, Pieces]  # by number. The empty text, whose answer is known, fills the rest.

    def encrypt(self, file: IO[bytes]) -> None:
        """The mask, then the embeddings. Their size doesn't depend on the texts."""
        layout, embedder = self.batching.layout, self.converted.embedder
        framed = embedder.frame(_filled(self.rows, layout), layout.tokens)
        x, mask = embedder.embed(framed), framed.mask[..., None].repeat(layout.lanes, axis=2)
        blocks = [(mask, 0), *((x, block) for block in range(layout.blocks(x.shape[2])))]
        level = self.batching.level
        write_ciphertexts(file, (self.secret.encrypt(layout.pack(*b), level=level) for b in blocks))

    def decrypt(self, file: IO[bytes]) -> list[Prediction]:
        """If a row ruined the batch, just the refusals: the other rows must be sent again."""
        manifest, read = self.converted.manifest, self.converted.task.read
        readings = self._readings(read_ciphertexts(file, self.secret.parameters))
        return _judged(list(self.rows), manifest.ranges, readings, manifest.blank_outputs, read)

    def _readings(self, results: Iterator[Ciphertext]) -> Readings:
        manifest, layout = self.converted.manifest, self.batching.layout
        for allowed, size in zip(manifest.ranges, self.batching.witnesses, strict=True):
            yield _extent(self.secret, layout, allowed, _taken(results, size))
        count = len(manifest.blank_outputs)
        blocks = [_slots(self.secret, layout, a)[:, 0] for a in results]
        if len(blocks) != layout.blocks(count):
            raise UntrustedError
        yield np.hstack(blocks)[:, :count]


@dataclass(frozen=True)
class AdapterBatch:
    """A `Batch` for an adapter. Its rows are dealt out to the shards in turn."""

    converted: Converted
    secret: SecretKey
    batching: PredictionQuote
    rows: Mapping[int, Pieces]
    coding: Coding

    def encrypt(self, file: IO[bytes]) -> None:
        rows = _filled(self.rows, self.batching.layout)
        encrypt_group(
            file, self.converted, self.secret, self.batching, rows, np.empty((len(rows), 0))
        )

    def decrypt(self, file: IO[bytes]) -> list[Prediction]:
        readings = self._readings(read_ciphertexts(file, self.secret.parameters))
        return _judged(list(self.rows), self.batching.ranges, readings, None, self.coding.read)

    def _readings(self, results: Iterator[Ciphertext]) -> Readings:
        quote, secret = self.batching, self.secret
        for allowed, size in zip(quote.ranges[: quote.below], quote.witnesses, strict=False):
            yield _extent(secret, quote.layout, allowed, _taken(results, size))
        sizes = [*quote.witnesses[quote.below :], self.coding.outputs]
        shards = [[list(_taken(results, size)) for size in sizes] for _ in range(quote.group)]
        if next(results, None):
            raise UntrustedError
        for index, allowed in enumerate(quote.ranges[quote.below :]):
            extents = [_extent(secret, quote.shard, allowed, iter(s[index])) for s in shards]
            yield np.column_stack(extents).ravel()
        outputs = [[_slots(secret, quote.shard, a)[:, 0, 0] for a in s[-1]] for s in shards]
        yield np.concatenate(np.transpose(outputs, (2, 0, 1)))


def encrypt_group(
    file: IO[bytes],
    converted: Converted,
    secret: SecretKey,
    packing: Packing,
    rows: Sequence[Pieces],
    targets: Array,
) -> None:
    framed = converted.embedder.frame(rows, packing.shard.tokens)
    x = converted.embedder.embed(framed)
    slots = upload_slots(packing.shard, packing.width, packing.frozen > 0, x, framed.mask, targets)
    write_ciphertexts(file, map(secret.encrypt, slots))


def _judged(
    numbers: Sequence[int],
    ranges: Sequence[Range],
    readings: Readings,
    blank: Sequence[float] | None,
    read: Callable[[Values], tuple[str, float]],
) -> list[Prediction]:
    refused: dict[int, str] = {}  # by place in the batch
    try:
        intact = _intact(ranges, readings, refused)
        outputs = _precise(next(readings), len(numbers), blank, refused) if intact else None
    except RangeError:
        outputs = None
    if outputs is None and not any(place < len(numbers) for place in refused):
        raise UntrustedError
    predictions = []
    for place, row in enumerate(numbers):
        if place in refused:
            predictions.append(Prediction(row, out_of_range=refused[place]))
        elif outputs is not None:
            predictions.append(Prediction(row, *read(outputs[place])))
    return predictions


def _intact(ranges: Sequence[Range], readings: Readings, refused: dict[int, str]) -> bool:
    """Read the witnesses, up to the first that shows that the later ones can't be trusted."""
    for allowed, seen in zip(ranges, readings, strict=False):
        for place in np.flatnonzero(seen > allowed.limit):
            refused.setdefault(int(place), printable(allowed.name))
        if seen.max() > allowed.ruin:
            return False
    return True


def _precise(
    outputs: Array, texts: int, blank: Sequence[float] | None, refused: Mapping[int, str]
) -> Values | None:
    """(rows, outputs), if they are as precise as they should be."""
    errors = np.abs(outputs.imag)  # they should be zero
    # An adapter's answer to the empty text is not known, but it is the same in every spare row.
    errors[texts:] = np.abs(outputs[texts:] - (outputs[-1].real if blank is None else blank))
    errors[list(refused)] = 0
    return outputs.real if (errors <= _TOLERANCE * (1 + np.abs(outputs.real))).all() else None


def _filled(rows: Mapping[int, Pieces], layout: Layout) -> list[Pieces]:
    return [*rows.values(), *[BLANK] * (layout.rows - len(rows))]


def _taken(results: Iterator[Ciphertext], count: int) -> Iterator[Ciphertext]:
    for _ in range(count):
        if (a := next(results, None)) is None:
            raise UntrustedError
        yield a


def _extent(
    secret: SecretKey, layout: Layout, allowed: Range, witness: Iterator[Ciphertext]
) -> Values:
    parts = (_slots(secret, layout, a).real for a in witness)
    if allowed.witness == "sum":
        parts = (values.sum(2, keepdims=True) for values in parts)
    return np.max([np.abs(values).max((1, 2)) for values in parts], axis=0)


def _slots(secret: SecretKey, layout: Layout, a: Ciphertext) -> Array:
    if a.slots < layout.stride:
        raise UntrustedError
    return layout.unpack(secret.decrypt(a))
