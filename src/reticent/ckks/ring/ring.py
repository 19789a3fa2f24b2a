"""The ring Z[X] / (X^N + 1) modulo a list of primes, on one device."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from reticent.ckks.ring.backend import Array, Backend, Table
from reticent.ckks.ring.poly import Poly
from reticent.ckks.ring.primes import bit_reversal, centred, multiples, twiddles
from reticent.ckks.ring.simd import LANES

Term = tuple[Poly, Poly]
_DIGIT = 2.0**48


class Ring:
    """Turns operations on polynomials into the back end's tables of addresses."""

    def __init__(self, degree: int, primes: Sequence[int], backend: Backend) -> None:
        self.degree = degree
        self.primes = tuple(primes)
        self.backend = backend
        tables = np.array([twiddles(q, degree) for q in primes])
        self._roots_of_minus_one = [int(root) for root in tables[:, 0, 1]]
        self._forward = self.from_limbs(tables[:, 0], range(len(primes)))
        self._inverse = self.from_limbs(tables[:, 1], range(len(primes)))
        self._moduli = backend.upload(np.array(primes, np.float64))
        self._exponents = 2 * bit_reversal(degree) + 1
        self.constant = lru_cache(4096)(self._constant)
        self._destinations = lru_cache(512)(self._automorphism)

    def empty(self, basis: range, width: int | None = None) -> Poly:
        limbs = self.backend.empty(len(basis), width or self.degree)
        return Poly(limbs, basis, self.backend.address(limbs))

    def from_limbs(self, limbs: NDArray[np.float64], basis: range) -> Poly:
        if len(limbs) != len(basis):
            raise ValueError(f"{len(limbs)} limbs can't fill the basis {basis}.")
        limbs = self.backend.upload(np.ascontiguousarray(limbs, np.float64))
        return Poly(limbs, basis, self.backend.address(limbs))

    def adopt(self, poly: Poly) -> Poly:
        """The polynomial in this device's memory."""
        limbs = self.backend.upload(poly.limbs)
        return poly if limbs is poly.limbs else Poly(limbs, poly.basis, self.backend.address(limbs))

    def _constant(self, basis: range, real: int, imaginary: int = 0) -> Poly:
        """real + imaginary X^(N/2). That monomial is the number i in every slot."""
        signs = (1, -1) if imaginary else (1,)
        limbs = [
            [centred(real + sign * imaginary * self._roots_of_minus_one[i], q) for sign in signs]
            for i, q in zip(basis, self.moduli(basis), strict=True)
        ]
        return self.from_limbs(np.array(limbs, np.float64), basis)

    def moduli(self, basis: range) -> tuple[int, ...]:
        return self.primes[basis.start : basis.stop]

    def lift(self, coefficients: NDArray[np.float64], basis: range) -> Poly:
        """The polynomial with these whole coefficients, of any size, at the powers of X^(N/w)."""
        width = max(len(coefficients), 2 * LANES)
        if width * LANES > self.degree:  # a run of equal values must fill a vector
            width = self.degree
        rest = np.zeros(width)
        rest[:: width // len(coefficients)] = coefficients
        digits: list[NDArray[np.float64]] = []
        while not digits or rest.any():
            carry = np.rint(rest / _DIGIT)
            digits.append(rest - carry * _DIGIT)
            rest = carry
        source = self.from_limbs(np.array(digits), range(len(digits)))
        places = range(len(digits))
        weights = [[centred(int(_DIGIT) ** k, q) for k in places] for q in self.moduli(basis)]
        result = self.empty(basis, width)
        self.backend.mix(
            np.array([(address, int(_DIGIT)) for address in source.limb_addresses()]),
            self._limb_table([result]),
            self.backend.upload(np.array(weights, np.float64)),
            width,
        )
        self.forward([result])
        return result

    def forward(
        self, polys: Sequence[Poly], addends: Sequence[Poly] = (), factors: Sequence[int] = ()
    ) -> None:
        """Transform coefficients in place. With addends, add factors[limb] times each one."""
        addends = [self.adopt(a.on(p.basis)) for a, p in zip(addends, polys, strict=False)]
        rows = []
        for index, poly in enumerate(polys):
            nothing = [0] * len(poly.basis)
            sources = addends[index].limb_addresses() if addends else nothing
            rows += self._rows(self._forward, poly, sources, factors or nothing)
        # Limbs of one prime follow each other, so that its twiddles are still in cache.
        self.backend.forward(np.array(sorted(rows)), polys[0].width)

    def inverse(self, polys: Sequence[Poly], factors: Sequence[Sequence[int]]) -> list[Poly]:
        """The coefficients of each polynomial, times N and times its factor for each limb."""
        polys = [self._whole(poly) for poly in polys]
        results = [self.empty(poly.basis) for poly in polys]
        rows = []
        for result, poly, by_limb in zip(results, polys, factors, strict=True):
            rows += self._rows(self._inverse, result, poly.limb_addresses(), by_limb)
        self.backend.inverse(np.array(sorted(rows)), self.degree)
        return results

    def sums(
        self, basis: range, sums: Iterable[Iterable[Term]], powers: Sequence[int] = ()
    ) -> list[Poly]:
        """Σ x y for each list of terms (x, y); with `powers`, each followed by its X -> X^power.

        A term counts on the primes that both its factors have, and as zero on the others.
        """
        results, totals, terms = [], [], list[tuple[int, ...]]()
        held = []  # whatever the tables point to must outlive the kernel
        for index, pairs in enumerate(sums):
            first, places = len(terms), 0
            if powers and powers[index] != 1:
                held.append(self._destinations(powers[index]))
                places = self.backend.address(held[-1])
            for pair in pairs:
                x, y = self.adopt(pair[0]), self.adopt(pair[1])
                held += [x, y]
                start = max(x.basis.start, y.basis.start) - basis.start
                stop = min(x.basis.stop, y.basis.stop) - basis.start
                terms.append((*self._operand(x, basis), *self._operand(y, basis), start, stop))
            results.append(self.empty(basis))
            totals.append((results[-1].address, first, len(terms), places))
        self.backend.products(
            self._moduli[basis.start : basis.stop],
            np.array(totals, np.int64),
            np.array(terms, np.int64).reshape(-1, 6),
            self.degree,
        )
        return results

    def mix(self, sources: Sequence[Poly], targets: Sequence[Poly], matrix: Array) -> None:
        """Fill the limbs of `targets` with combinations of those of `sources`: `Backend.mix`."""
        rows, columns = self._limb_table(targets), self._limb_table(sources)
        self.backend.mix(columns, rows, matrix, self.degree)

    def matrix_product(
        self, weights: Table, polys: Sequence[Poly], imaginary: Table | None = None
    ) -> list[Poly]:
        """Σ_i (weights[t, i] + imaginary[t, i] X^(N/2)) polys[i] for each t, on one basis.

        That monomial is constant on each half of a limb, so it costs nothing more.
        """
        basis = polys[0].basis
        polys = [self._whole(poly.on(basis)) for poly in polys]
        results = [self.empty(basis) for _ in weights]
        sources = np.array([(poly.address, 0) for poly in polys])
        targets = np.array([(poly.address, 0) for poly in results])
        for limb, (index, q) in enumerate(zip(basis, self.moduli(basis), strict=True)):
            pieces = [weights]
            if imaginary is not None:
                turned = multiples(centred(imaginary, q), self._roots_of_minus_one[index], q)
                pieces = [weights + turned, weights - turned]
            width = self.degree // len(pieces)
            for piece, whole in enumerate(pieces):
                matrix = self.backend.upload(np.ascontiguousarray(centred(whole, q), np.float64))
                step = np.array([8 * (limb * self.degree + piece * width), q])
                self.backend.mix(sources + step, targets + step, matrix, width)
        return results

    def _automorphism(self, power: int) -> Array:
        """Where X -> X^power sends each entry of a limb."""
        exponents = self._exponents * pow(power, -1, 2 * self.degree) % (2 * self.degree)
        # rev is its own inverse, so the exponent 2k + 1 is found at rev(k).
        return self.backend.upload((self._exponents[exponents // 2] // 2).astype(np.uint16))

    def _operand(self, poly: Poly, basis: range) -> tuple[int, int]:
        """Where the first limb of `basis` would lie, and log2 of the length of a run."""
        width = poly.width
        address = poly.address + 8 * (basis.start - poly.basis.start) * width
        return address, (self.degree // width).bit_length() - 1

    def _whole(self, poly: Poly) -> Poly:
        if poly.width != self.degree:
            raise ValueError(f"A limb has {poly.width} entries where {self.degree} are needed.")
        return self.adopt(poly)

    def _limb_table(self, polys: Sequence[Poly]) -> Table:
        limbs = (zip(poly.limb_addresses(), self.moduli(poly.basis), strict=True) for poly in polys)
        return np.array([limb for of_poly in limbs for limb in of_poly])

    def _rows(
        self, roots: Poly, target: Poly, sources: Iterable[int], factors: Iterable[int]
    ) -> list[tuple[int, ...]]:
        tables = roots.limb_addresses()[target.basis.start : target.basis.stop]
        columns = self.moduli(target.basis), tables, target.limb_addresses(), sources, factors
        return list(zip(*columns, strict=True))
