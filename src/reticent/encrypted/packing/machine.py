"""The few things that the packed circuit does to ciphertexts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol, TypeVar

from reticent.ckks import Bootstrapper, Ciphertext, Evaluator, matrix_product, sum_slots
from reticent.encrypted.packing.layout import Values

C = TypeVar("C")


class Machine(Protocol[C]):
    """The three kinds of product are at `level`, whatever their operands', and await `rescale`."""

    def truncate(self, a: C, level: int) -> C:
        """At no cost, but with a scale that suits only a product with plaintext."""

    def lower(self, a: C, level: int) -> C: ...

    def add(self, *terms: C) -> C: ...

    def offset(self, a: C, values: Values) -> C: ...

    def times(self, a: C, real: int, imaginary: int = 0) -> C: ...

    def conjugate(self, a: C) -> C: ...

    def products(self, pairs: Sequence[tuple[C, C]], level: int) -> C: ...

    def weighted(self, inputs: Sequence[C], values: Values, level: int) -> list[C]:
        """Σ_i inputs[i] values[t, i] for each t. Each values[t, i] repeats across the slots."""

    def matrix(self, weights: Values, inputs: Sequence[C], level: int) -> list[C]: ...

    def rescale(self, a: C) -> C: ...

    def rotations(self, a: C, steps: Sequence[int]) -> list[C]: ...

    def total(self, a: C, count: int, stride: int) -> C:
        """In slot j, Σ a[j + i stride] over i < count."""

    def refresh(self, pair: Sequence[C], bound: float) -> list[C]:
        """Bootstrap one or two."""


class CkksMachine:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self.device = evaluator, evaluator.device

    def truncate(self, a: Ciphertext, level: int) -> Ciphertext:
        return a.truncated(level)

    def lower(self, a: Ciphertext, level: int) -> Ciphertext:
        return self._evaluator.lower(a, level)

    def add(self, *terms: Ciphertext) -> Ciphertext:
        return self._evaluator.add(*terms)

    def offset(self, a: Ciphertext, values: Values) -> Ciphertext:
        return self._evaluator.add(a, values)

    def times(self, a: Ciphertext, real: int, imaginary: int = 0) -> Ciphertext:
        return self._evaluator.multiply_whole(a, real, imaginary)

    def conjugate(self, a: Ciphertext) -> Ciphertext:
        return self._evaluator.conjugate(a)

    def products(self, pairs: Sequence[tuple[Ciphertext, Ciphertext]], level: int) -> Ciphertext:
        return self._evaluator.products(pairs, level=level)

    def weighted(
        self, inputs: Sequence[Ciphertext], values: Values, level: int
    ) -> list[Ciphertext]:
        """In one pass over the inputs, since reading them costs more than the products."""
        evaluator, parameters = self._evaluator, self._evaluator.parameters
        scale, sums = parameters.scale(level) ** 2, []
        for row in values:
            terms = [
                (a, evaluator.encode(vector, level, scale=scale / a.scale))
                for a, vector in zip(inputs, row, strict=True)
            ]
            sums += [[(a.parts[part], plain.poly) for a, plain in terms] for part in (0, 1)]
        parts = evaluator.ring.sums(parameters.basis(level), sums)
        slots = max(values.shape[2], *(a.slots for a in inputs))
        return [inputs[0].derived(parts[i : i + 2], scale, slots) for i in range(0, len(parts), 2)]

    def matrix(self, weights: Values, inputs: Sequence[Ciphertext], level: int) -> list[Ciphertext]:
        inputs = [a.truncated(level) for a in inputs]
        return matrix_product(self._evaluator, weights, inputs, rescale=False)

    def rescale(self, a: Ciphertext) -> Ciphertext:
        return self._evaluator.rescale(a)

    def rotations(self, a: Ciphertext, steps: Sequence[int]) -> list[Ciphertext]:
        return self._evaluator.rotations(a, steps)

    def total(self, a: Ciphertext, count: int, stride: int) -> Ciphertext:
        return sum_slots(self._evaluator, a, count, stride)

    def refresh(self, pair: Sequence[Ciphertext], bound: float) -> list[Ciphertext]:
        if len(pair) == 1:
            return [self._bootstrapper.refresh_real(pair[0], bound)]
        return list(self._bootstrapper.refresh_pair(pair[0], pair[1], bound))

    @cached_property
    def _bootstrapper(self) -> Bootstrapper:
        return Bootstrapper(self._evaluator)
