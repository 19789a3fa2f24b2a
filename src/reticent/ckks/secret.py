"""The secret key, and all that needs it. Nothing else in the engine imports this module."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reticent.ckks.errors import CkksError, ParameterError, RangeError
from reticent.ckks.ring.basis import to_floats
from reticent.ckks.ring.poly import Poly
from reticent.ckks.ring.ring import Term
from reticent.ckks.scheme import sampling
from reticent.ckks.scheme.ciphertext import KEY_ID_BYTES, Ciphertext
from reticent.ckks.scheme.encoding import Slots, from_coefficients, largest_coefficient
from reticent.ckks.scheme.keys import (
    BOOTSTRAP_ENTRY,
    BOOTSTRAP_EXIT,
    MULTIPLICATION,
    EvaluationKeys,
    KeyName,
    KeyNeeds,
    SwitchingKey,
)
from reticent.ckks.scheme.parameters import Parameters
from reticent.ckks.scheme.public import PublicKey, fresh_message, public_basis
from reticent.ckks.scheme.security import SPARSE_WEIGHT
from reticent.ckks.storage.container import Kind, Reader, Writer
from reticent.ckks.storage.records import write_switching_keys
from reticent.progress import SILENT, Progress


class SecretKey:
    """A uniform ternary polynomial s. `SecretKey(parameters)` draws a new one."""

    def __init__(self, parameters: Parameters) -> None:
        self._set(parameters, os.urandom(KEY_ID_BYTES), sampling.ternary(parameters.degree))

    def _set(self, parameters: Parameters, key_id: bytes, s: NDArray[np.float64]) -> None:
        self.parameters, self.key_id = parameters, key_id
        self._ring = parameters.ring()
        self._coefficients = s
        self._s = self._ring.lift(s, range(len(parameters.primes)))

    def __reduce__(self) -> str:
        raise TypeError("A secret key can't be copied or pickled. Use `save`.")

    def encrypt(self, values: ArrayLike, *, level: int | None = None) -> Ciphertext:
        """A number, or a vector whose length is a power of two; by default at the top level."""
        message, level = fresh_message(self.parameters, values, level)
        basis, seed = self.parameters.basis(level), sampling.new_seed()
        term = self._ring.lift(message, basis), self._ring.constant(basis, 1)
        parts = self._sample(self._s, basis, seed, 0, [term])
        scale = self.parameters.scale(level)
        return Ciphertext(self.parameters, self.key_id, parts, scale, len(message) // 2, seed)

    def decrypt(self, ciphertext: Ciphertext) -> Slots:
        """The slots, with their noise. Never share them unrounded: they reveal the key."""
        ciphertext.require_key(self.parameters, self.key_id)
        ring, basis = self._ring, ciphertext.parts[0].basis
        *lower, total = ciphertext.parts
        for part in reversed(lower):
            (total,) = ring.sums(basis, [[(total, self._s), (part, ring.constant(basis, 1))]])
        coefficients = to_floats(ring, total)
        # The margin is for the noise on a value that was just within the limit.
        if not np.abs(coefficients).max() <= 1.01 * largest_coefficient(ring, basis):
            raise RangeError(
                "The ciphertext has overflowed: a value grew too large for its level, perhaps "
                "outside the interval of a polynomial. All its slots are lost."
            )
        return from_coefficients(coefficients, ciphertext.scale, ciphertext.slots)

    def public_key(self) -> PublicKey:
        basis, seed = public_basis(self.parameters, self.parameters.top_level), sampling.new_seed()
        return PublicKey(self.parameters, self.key_id, seed, self._sample(self._s, basis, seed, 0))

    def evaluation_keys(self, needs: KeyNeeds) -> EvaluationKeys:
        return EvaluationKeys(self.parameters, self.key_id, dict(self._switching_keys(needs)))

    def write_evaluation_keys(
        self, stream: IO[bytes], needs: KeyNeeds, progress: Progress = SILENT
    ) -> None:
        """Make and write the keys one by one, without ever holding them all."""
        keys = self._switching_keys(needs, progress)
        write_switching_keys(stream, self.parameters, self.key_id, keys)

    def save(self, path: str | Path) -> None:
        """Write a new file of mode 0600. It appears whole or not at all, and replaces nothing."""
        with tempfile.NamedTemporaryFile(dir=Path(path).parent) as file:
            writer = Writer(file, Kind.A_SECRET_KEY, self.parameters, self.key_id)
            with writer.record():
                writer.write(self._coefficients.astype(np.int8).tobytes())
            writer.finish()
            file.flush()
            os.fsync(file.fileno())
            try:
                os.link(file.name, path)
            except FileExistsError:
                raise CkksError(
                    f"{path} exists, and a secret key never replaces a file. Choose another path."
                ) from None

    @classmethod
    def load(cls, path: str | Path, parameters: Parameters) -> Self:
        with Path(path).open("rb") as file:
            reader = Reader(file)
            reader.expect(Kind.A_SECRET_KEY, parameters)
            with reader.only_record():
                s = np.frombuffer(reader.read(parameters.degree), np.int8).astype(np.float64)
        reader.require(np.abs(s).max() == 1, "the secret is not ternary")
        key = cls.__new__(cls)
        key._set(parameters, reader.key_id, s)
        return key

    def _sample(
        self, secret: Poly, basis: range, seed: bytes, index: int, plus: Sequence[Term] = ()
    ) -> tuple[Poly, Poly]:
        """(e - a secret + plus, a), with fresh noise e. Every key and encryption here is one."""
        ring = self._ring
        a = sampling.expand(ring, seed, index, basis)
        noise = ring.lift(sampling.gaussian(ring.degree), basis)
        (masked,) = ring.sums(basis, [[(a, secret.on(basis))]])
        terms = [(noise, ring.constant(basis, 1)), (masked, ring.constant(basis, -1)), *plus]
        return ring.sums(basis, [terms])[0], a

    def _switching_keys(
        self, needs: KeyNeeds, progress: Progress = SILENT
    ) -> Iterator[tuple[KeyName, SwitchingKey]]:
        parameters, ring, s = self.parameters, self._ring, self._s
        parameters.require_same(needs.parameters, "The list of keys")
        if BOOTSTRAP_ENTRY in needs.levels and (
            needs.levels[BOOTSTRAP_ENTRY] or not parameters.can_bootstrap
        ):
            raise ParameterError("The sparse secret is secure only at level 0 of bootstrapping.")
        sparse = ring.lift(sampling.sparse_ternary(ring.degree, SPARSE_WEIGHT), s.basis)
        special = parameters.modulus(range(len(parameters.special)))
        for name, level in progress.track("Making keys", list(needs.levels.items())):
            basis, seed = parameters.extended_basis(level), sampling.new_seed()
            if name == MULTIPLICATION:
                old, new = ring.sums(basis, [[(s, s)]])[0], s
            elif name == BOOTSTRAP_ENTRY:
                old, new = s, sparse
            elif name == BOOTSTRAP_EXIT:
                old, new = sparse, s
            else:
                undo = pow(name.power(ring.degree), -1, 2 * ring.degree)
                old, new = s, ring.sums(basis, [[(s, ring.constant(basis, 1))]], [undo])[0]
            digits = [
                self._sample(new, basis, seed, index, [(old, ring.constant(digit, special))])
                for index, digit in enumerate(parameters.digits(level))
            ]
            yield name, SwitchingKey(level, seed, tuple(digits))
