"""A polynomial as its residues."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reticent.ckks.ring.backend import Array


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Poly:
    """One limb of centred residues for each of the ring's primes whose index is in `basis`.

    Limbs are transformed unless a name says `coefficients`. A polynomial in X^(N/w) has a
    transform that repeats each value N/w times in a row, and is kept at width w.
    """

    limbs: Array  # (len(basis), width)
    basis: range
    address: int  # of limbs[0, 0]

    @property
    def width(self) -> int:
        return self.limbs.shape[1]

    def on(self, basis: range) -> "Poly":
        """The same polynomial modulo fewer primes. It shares this one's memory."""
        if basis == self.basis:
            return self
        if basis.start < self.basis.start or basis.stop > self.basis.stop:
            raise ValueError(f"A polynomial on primes {self.basis} has no limbs for {basis}.")
        skipped = basis.start - self.basis.start
        limbs = self.limbs[skipped : skipped + len(basis)]
        return Poly(limbs, basis, self.address + 8 * skipped * self.width)

    def limb_addresses(self) -> range:
        step = 8 * self.width
        return range(self.address, self.address + step * len(self.basis), step)

    def on_host(self) -> NDArray[np.float64]:
        return self.limbs if isinstance(self.limbs, np.ndarray) else self.limbs.get()

    def __reduce__(self) -> str:
        raise TypeError("A polynomial holds an address, so it can't be copied or pickled.")
