"""A parameter set: the ring, the chain of primes, and what follows from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate, count
from typing import Self

from reticent.ckks.errors import LevelError, MismatchError, ParameterError
from reticent.ckks.ring.devices import Device, backend_of
from reticent.ckks.ring.primes import MAX_PRIME_BITS, find_primes, is_prime
from reticent.ckks.ring.ring import Ring
from reticent.ckks.scheme.security import MODULUS_BITS, check_modulus

# Bootstrapping takes its input at this level, and has primes of its own above the users' levels.
BOOTSTRAP_LEVEL = 3
SINE_BITS = (47, 48, 49, 50, 50, 50, 50, 50, 50)
TO_SLOTS_BITS = (47, 47, 47)
_BOOTSTRAP_BASE_BITS = (48, 40, 40, 40)

_MARGIN = 3  # P exceeds each digit by this factor, so key noise is no larger than rounding noise
_MAX_PRIMES = 128


@dataclass(frozen=True)
class Parameters:
    """Checked once, and immutable. Make them with `levelled` or `bootstrapped`.

    A ciphertext at level l is modulo q_0 ... q_l. Key switching adds special primes, whose
    product is P. The ring lists them before the chain, so every basis in use is a range.
    """

    log_degree: int
    scale_bits: int
    top_level: int  # of a fresh or a bootstrapped ciphertext
    chain: tuple[int, ...] = field(repr=False)
    special: tuple[int, ...] = field(repr=False)

    @classmethod
    def levelled(
        cls, levels: int, *, log_degree: int = 16, scale_bits: int = 40, digits: int | None = None
    ) -> Self:
        """For `levels` multiplications in a row. By default, with the fewest secure digits."""
        _require(0 <= levels < _MAX_PRIMES // 2, f"Levels must be 0 to {_MAX_PRIMES // 2 - 1}.")
        sizes = [MAX_PRIME_BITS] + [scale_bits] * levels
        return cls._from_sizes(log_degree, scale_bits, levels, sizes, digits)

    @classmethod
    def bootstrapped(
        cls, levels: int = 10, *, log_degree: int = 16, digits: int | None = None
    ) -> Self:
        """For `levels` multiplications between bootstraps, and three more after the last."""
        _require(1 <= levels < _MAX_PRIMES // 4, f"Levels must be 1 to {_MAX_PRIMES // 4 - 1}.")
        sizes = [*_BOOTSTRAP_BASE_BITS, *[40] * levels, *SINE_BITS, *TO_SLOTS_BITS]
        return cls._from_sizes(log_degree, 40, BOOTSTRAP_LEVEL + levels, sizes, digits)

    @classmethod
    def _from_sizes(
        cls, log_degree: int, scale_bits: int, top_level: int, sizes: list[int], digits: int | None
    ) -> Self:
        _check_shape(log_degree, scale_bits)
        _require(digits is None or digits >= 1, "There must be at least one digit.")
        if digits is None:
            room = MODULUS_BITS.get(log_degree, 0) - sum(sizes)
            tried = range(1, len(sizes))
            digits = next((d for d in tried if sum(_special_sizes(sizes, d)) <= room), len(sizes))
        primes = find_primes(sizes + _special_sizes(sizes, digits), 1 << log_degree)
        return cls(log_degree, scale_bits, top_level, primes[: len(sizes)], primes[len(sizes) :])

    def __post_init__(self) -> None:
        _check_shape(self.log_degree, self.scale_bits)
        primes = self.chain + self.special
        _require(len(set(primes)) == len(primes) <= _MAX_PRIMES, "Primes repeat or are too many.")
        _require(
            all(2**20 < q < 2**MAX_PRIME_BITS and q % (2 * self.degree) == 1 for q in primes)
            and all(map(is_prime, primes)),
            f"Each modulus must be a prime of 21 to {MAX_PRIME_BITS} bits that is 1 mod 2N.",
        )
        _require(0 <= self.top_level < len(self.chain), "The top level is outside the chain.")
        _require(
            math.prod(self.special) > _MARGIN * max(self.chain),
            "The special primes are too small for key switching.",
        )
        sizes = tuple(q.bit_length() for q in self.chain)
        _require(
            sizes[0] > self.scale_bits + 2
            and set(sizes[1 : self.top_level + 1]) <= {self.scale_bits},
            "The primes of the levels don't match the scale.",
        )
        _require(
            not self.can_bootstrap
            or (
                sizes[: BOOTSTRAP_LEVEL + 1] == _BOOTSTRAP_BASE_BITS
                and sizes[self.top_level + 1 :] == SINE_BITS + TO_SLOTS_BITS
            ),
            "The primes above the top level are not those of bootstrapping.",
        )
        self._check_security()

    def _check_security(self) -> None:
        check_modulus(self.log_degree, math.prod(self.primes))
        if self.can_bootstrap:
            check_modulus(self.log_degree, self.modulus(self.extended_basis(0)), sparse=True)

    @property
    def degree(self) -> int:
        return 1 << self.log_degree

    @property
    def slots(self) -> int:
        return self.degree // 2

    @property
    def can_bootstrap(self) -> bool:
        return len(self.chain) > self.top_level + 1

    @cached_property
    def primes(self) -> tuple[int, ...]:
        return self.special[::-1] + self.chain

    def scale(self, level: int) -> float:
        """The standard scale Δ_l. Since Δ_l² / q_l = Δ_(l-1), products keep to it exactly."""
        self.basis(level)
        return self._scales[level]

    @cached_property
    def _scales(self) -> list[float]:
        base = 2.0**self.scale_bits
        return list(accumulate(self.chain[1:], lambda below, q: math.sqrt(below * q), initial=base))

    def basis(self, level: int) -> range:
        if not 0 <= level < len(self.chain):
            raise LevelError(f"These parameters have no level {level}.")
        return range(len(self.special), len(self.special) + level + 1)

    def digits(self, level: int) -> list[range]:
        """The runs of primes into which key switching splits a polynomial at this level."""
        stop = self.basis(level).stop
        return [range(d.start, min(d.stop, stop)) for d in self._digits if d.start < stop]

    @cached_property
    def _digits(self) -> list[range]:
        runs = _runs(self.chain, math.prod(self.special) // _MARGIN)
        return [range(run.start + len(self.special), run.stop + len(self.special)) for run in runs]

    def extended_basis(self, level: int) -> range:
        """The level's primes, and as many special ones as its largest digit calls for."""
        needed = _MARGIN * max(map(self.modulus, self.digits(level)))
        used = next(k for k in count(1) if math.prod(self.special[:k]) >= needed)
        return range(len(self.special) - used, self.basis(level).stop)

    def modulus(self, basis: range) -> int:
        return math.prod(self.primes[basis.start : basis.stop])

    def stored_bytes(self, basis: range) -> int:
        """The size of one bit-packed polynomial."""
        return sum(q.bit_length() for q in self.primes[basis.start : basis.stop]) * self.degree // 8

    def ring(self, device: Device = "cpu") -> Ring:
        return _ring(self.degree, self.primes, device)

    def require_same(self, other: "Parameters", what: str) -> None:
        if other is not self and other != self:
            raise MismatchError(f"{what} was made for other parameters. Use one set throughout.")


@lru_cache(8)
def _ring(degree: int, primes: tuple[int, ...], device: Device) -> Ring:
    return Ring(degree, primes, backend_of(device))


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise ParameterError(message)


def _check_shape(log_degree: int, scale_bits: int) -> None:
    _require(6 <= log_degree <= 16, f"Ring 2^{log_degree} is not supported. Use 2^13 to 2^16.")
    _require(30 <= scale_bits <= 47, "The scale must have 30 to 47 bits.")


def _runs(factors: Sequence[int], limit: int) -> list[range]:
    """Split `factors` into the longest runs whose products are at most `limit`."""
    runs = [range(1)]
    for index in range(1, len(factors)):
        if math.prod(factors[runs[-1].start : index + 1]) <= limit:
            runs[-1] = range(runs[-1].start, index + 1)
        else:
            runs.append(range(index, index + 1))
    return runs


def _special_sizes(sizes: list[int], digits: int) -> list[int]:
    """The bits of the fewest special primes with which the chain has at most so many digits."""
    factors = [1 << size for size in sizes]
    total = 2 + next(b for b in count(max(sizes)) if len(_runs(factors, 1 << b)) <= digits)
    primes = math.ceil(total / MAX_PRIME_BITS)
    # One prime must outweigh q_0, or the sparse secret of bootstrapping would need two.
    first = min(MAX_PRIME_BITS, sizes[0] + 2) if sizes[0] < MAX_PRIME_BITS else total // primes
    rest = [(total - first + i) // (primes - 1) for i in range(primes - 1)]
    return [first, *(max(size, 26) for size in rest)]
