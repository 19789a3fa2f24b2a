"""An encrypted vector."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from reticent.ckks.errors import LevelError, MismatchError
from reticent.ckks.ring.devices import Device
from reticent.ckks.ring.poly import Poly
from reticent.ckks.scheme.parameters import Parameters
from reticent.ckks.scheme.scales import require_room

KEY_ID_BYTES = 16


@dataclass(frozen=True, eq=False)
class Ciphertext:
    """Polynomials with Σ parts[i] s^i ≈ scale × message. No operation changes one in place."""

    parameters: Parameters
    key_id: bytes = field(repr=False)  # a random name for the secret key
    parts: tuple[Poly, ...] = field(repr=False)  # three in a product that is yet to be rescaled
    scale: float
    slots: int
    seed: bytes | None = field(default=None, repr=False)  # of parts[1], while that is untouched

    @property
    def level(self) -> int:
        """The number of multiplications left."""
        return len(self.parts[0].basis) - 1

    def truncated(self, level: int) -> "Ciphertext":
        """With fewer primes and the same scale. It costs nothing, and shrinks a stored result."""
        if not 0 <= level <= self.level:
            raise LevelError(f"A ciphertext at level {self.level} can't be taken to level {level}.")
        require_room(self.parameters, level, self.scale)
        if level == self.level:
            return self
        basis = self.parameters.basis(level)
        return replace(self, parts=tuple(part.on(basis) for part in self.parts))

    def to(self, device: Device) -> "Ciphertext":
        """In that device's memory. An evaluator copies an operand from elsewhere at every use."""
        return replace(self, parts=tuple(map(self.parameters.ring(device).adopt, self.parts)))

    def derived(
        self, parts: Iterable[Poly], scale: float | None = None, slots: int | None = None
    ) -> "Ciphertext":
        """Another ciphertext under the same key."""
        scale, slots = scale or self.scale, slots or self.slots
        return Ciphertext(self.parameters, self.key_id, tuple(parts), scale, slots)

    def require_key(self, parameters: Parameters, key_id: bytes) -> None:
        parameters.require_same(self.parameters, "The ciphertext")
        if key_id != self.key_id:
            raise MismatchError(
                "The ciphertext was encrypted under another secret key. "
                "Use keys and ciphertexts that come from one secret key."
            )
