"""Arithmetic on ciphertexts. It needs, and accepts, only evaluation keys."""

import operator
from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from reticent.ckks.errors import LevelError, MismatchError, RangeError, ScaleError
from reticent.ckks.ring.basis import divide
from reticent.ckks.ring.devices import Device
from reticent.ckks.ring.poly import Poly
from reticent.ckks.ring.ring import Term
from reticent.ckks.scheme.ciphertext import Ciphertext
from reticent.ckks.scheme.encoding import Plaintext, as_slots, encode, largest_coefficient
from reticent.ckks.scheme.keys import CONJUGATION, MULTIPLICATION, EvaluationKeys, KeyName, rotation
from reticent.ckks.scheme.scales import require_precision, require_room, same_scale
from reticent.ckks.scheme.switching import KeySwitcher

Operand = Ciphertext | Plaintext | ArrayLike
Pair = tuple[Ciphertext, Operand]


class Evaluator:
    """Every multiplication takes one level and, unless told otherwise, keeps the standard scale.

    An operand at a higher level is brought down to its partner's level and scale, exactly.
    Scales that differ at one level are an error.
    """

    def __init__(self, keys: EvaluationKeys, device: Device = "cpu") -> None:
        if not isinstance(keys, EvaluationKeys):
            raise MismatchError(f"An evaluator takes EvaluationKeys, not {type(keys).__name__}.")
        self.parameters, self.device = keys.parameters, device
        self.ring = keys.parameters.ring(device)
        self.switcher = KeySwitcher(keys, self.ring)
        self.keys = self.switcher.keys

    def encode(self, values: ArrayLike, level: int, *, scale: float | None = None) -> Plaintext:
        """Values to add to or multiply with ciphertexts of this level, more than once."""
        scale = self.parameters.scale(level) if scale is None else scale
        require_precision(self.parameters, scale)
        slots = as_slots(values, self.parameters.slots)
        poly = encode(slots, scale, self.ring, self.parameters.basis(level))
        return Plaintext(self.parameters, poly, scale, len(slots))

    def add(self, first: Ciphertext, *others: Operand) -> Ciphertext:
        return self._signed_sum([(first, 1), *((other, 1) for other in others)])

    def subtract(self, a: Ciphertext, b: Operand) -> Ciphertext:
        return self._signed_sum([(a, 1), (b, -1)])

    def multiply_whole(self, a: Ciphertext, real: int, imaginary: int = 0) -> Ciphertext:
        """a (real + imaginary i) for integers, such as -1. It takes no level."""
        self.check(a)
        basis, whole = a.parts[0].basis, (operator.index(real), operator.index(imaginary))
        if max(map(abs, whole)) > largest_coefficient(self.ring, basis) / a.scale:
            raise RangeError(f"The factor doesn't fit at level {a.level}. Use a higher level.")
        factor = self.ring.constant(basis, *whole)
        return a.derived(self.ring.sums(basis, [[(part, factor)] for part in a.parts]))

    def multiply(self, a: Ciphertext, b: Operand) -> Ciphertext:
        return self.dot([(a, b)])

    def dot(
        self,
        pairs: Sequence[Pair],
        plus: ArrayLike | None = None,
        *,
        level: int | None = None,
        scale: float | None = None,
    ) -> Ciphertext:
        """Σ a b + plus, with one relinearisation and one rescaling, at this level and scale."""
        above = self._product_level(pairs, None if level is None else level + 1)
        unrescaled = None if scale is None else scale * self.parameters.chain[above]
        return self.rescale(self.products(pairs, plus, level=above, scale=unrescaled))

    def products(
        self,
        pairs: Sequence[Pair],
        plus: ArrayLike | None = None,
        *,
        level: int | None = None,
        scale: float | None = None,
    ) -> Ciphertext:
        """`dot` without its costly last step. Add up any number of these, then `rescale`."""
        level = self._product_level(pairs, level)
        if scale is None:
            scale = self._product_scale(pairs, level)
        require_room(self.parameters, level, scale)
        sums: list[list[Term]] = [[], [], []]
        slots = 1
        for pair in pairs:
            a, b = self._factors(*pair, level, scale)
            if len(a.parts) + len(_parts(b)) > 4:
                raise ScaleError("A product must be rescaled before it is multiplied again.")
            slots = max(slots, a.slots, b.slots)
            for i, x in enumerate(a.parts):
                for j, y in enumerate(_parts(b)):
                    sums[i + j].append((x, y))
        basis = self.parameters.basis(level)
        if plus is not None:
            addend = self.encode(plus, level, scale=scale)
            slots = max(slots, addend.slots)
            sums[0].append((addend.poly, self.ring.constant(basis, 1)))
        return pairs[0][0].derived(self.ring.sums(basis, filter(None, sums)), scale, slots)

    def rescale(self, a: Ciphertext) -> Ciphertext:
        """Divide by the last prime. A product is relinearised in the same division."""
        self.check(a)
        self.require_levels(a, 1)
        level = a.level
        scale = self.rescaled_scale(a.scale, level)
        parts: Sequence[Poly] = a.parts
        if len(parts) == 3:
            kept = [self.switcher.raised(part, level) for part in parts[:2]]
            source = self.switcher.decompose(parts[2])
            (parts,) = self.switcher.switch([MULTIPLICATION], source, kept)
        return a.derived(divide(self.ring, parts, self.parameters.basis(level - 1)), scale)

    def rescaled_scale(self, scale: float, level: int) -> float:
        scale, standard = scale / self.parameters.chain[level], self.parameters.scale(level - 1)
        require_precision(self.parameters, scale)
        # Each squaring would double the rounding error of a scale that was not put right.
        return standard if same_scale(scale, standard) else scale

    def lower(self, a: Ciphertext, level: int, *, scale: float | None = None) -> Ciphertext:
        """The same values at a level no higher, and at this scale or else the standard one."""
        self.check(a)
        scale = self.parameters.scale(level) if scale is None else scale
        if same_scale(a.scale, scale) or level > a.level:
            return a.truncated(level)
        if level == a.level:
            raise ScaleError(
                f"The scales {a.scale:.15g} and {scale:.15g} differ at level {level}. "
                "Rescale products first, or `lower` both ciphertexts by one level."
            )
        return self.dot([(a, 1.0)], level=level, scale=scale)

    def rotate(self, a: Ciphertext, steps: int) -> Ciphertext:
        """Slot j of the result is slot j + steps of a, cyclically."""
        return self.rotations(a, [steps])[0]

    def rotations(self, a: Ciphertext, steps: Iterable[int]) -> list[Ciphertext]:
        """Several rotations that share one decomposition (hoisting)."""
        self.check(a)
        names = [rotation(step, self.parameters) for step in steps]
        moving = [name for name in dict.fromkeys(names) if name.steps % a.slots]
        rotated = dict(zip(moving, self.switch_keys(a, moving), strict=True))
        return [rotated.get(name, a) for name in names]

    def conjugate(self, a: Ciphertext) -> Ciphertext:
        return self.switch_keys(a, [CONJUGATION])[0]

    def switch_keys(self, a: Ciphertext, names: Sequence[KeyName]) -> list[Ciphertext]:
        if not names:
            return []
        self.check(a, relinearised=True)
        source = self.switcher.decompose(a.parts[1])
        kept = [self.switcher.raised(a.parts[0], a.level)]
        # One at a time, since a result is larger before its division than after.
        switched = (self.switcher.switch([name], source, kept)[0] for name in names)
        return [a.derived(divide(self.ring, parts, a.parts[0].basis)) for parts in switched]

    def check(self, a: Ciphertext | Plaintext, *, relinearised: bool = False) -> None:
        """Refuse what belongs to other keys or parameters."""
        if isinstance(a, Plaintext):
            self.parameters.require_same(a.parameters, "The plaintext")
            return
        a.require_key(self.parameters, self.keys.key_id)
        if relinearised and len(a.parts) > 2:
            raise ScaleError("A product must be rescaled before its slots are moved.")

    def require_levels(self, a: Ciphertext | Plaintext, levels: int) -> None:
        if a.level < levels:
            left = f"Only {a.level} of the {levels} levels needed are" if a.level else "No level is"
            raise LevelError(f"{left} left. Use parameters with more levels, or bootstrap earlier.")

    def _encoded(self, operands: Iterable[Operand]) -> list[Ciphertext | Plaintext]:
        """The operands that already have a level and a scale, checked."""
        encoded = [a for a in operands if isinstance(a, Ciphertext | Plaintext)]
        for a in encoded:
            self.check(a)
        return encoded

    def _at(self, a: Operand, level: int, scale: float) -> Ciphertext | Plaintext:
        if isinstance(a, Ciphertext):
            return self.lower(a, level, scale=scale)
        if not isinstance(a, Plaintext):
            return self.encode(a, level, scale=scale)
        if not same_scale(a.scale, scale):
            raise ScaleError(
                f"The plaintext has scale {a.scale:.15g} where {scale:.15g} is needed. "
                f"Encode it for level {level}."
            )
        return a

    def _signed_sum(self, terms: Sequence[tuple[Operand, int]]) -> Ciphertext:
        encoded = self._encoded(a for a, _ in terms)
        lowest = min(encoded, key=lambda a: a.level)
        basis = self.parameters.basis(lowest.level)
        sums: list[list[Term]] = [[], [], []]
        slots = 1
        for operand, sign in terms:
            a = self._at(operand, lowest.level, lowest.scale)
            slots = max(slots, a.slots)
            for total, part in zip(sums, _parts(a), strict=False):
                total.append((part, self.ring.constant(basis, sign)))
        parts = tuple(self.ring.sums(basis, filter(None, sums)))
        return Ciphertext(self.parameters, self.keys.key_id, parts, lowest.scale, slots)

    def _product_level(self, pairs: Sequence[Pair], wanted: int | None) -> int:
        if not pairs:
            raise MismatchError("A sum of products needs at least one pair.")
        lowest = min(self._encoded(a for pair in pairs for a in pair), key=lambda a: a.level)
        self.require_levels(lowest, max(wanted or 1, 1))
        level = lowest.level if wanted is None else wanted
        self.parameters.basis(level - 1)
        return level

    def _product_scale(self, pairs: Sequence[Pair], level: int) -> float:
        """That of a pair which has no level to spare for adjusting; else the standard one."""
        for a, b in pairs:
            if a.level == level and (
                isinstance(b, Plaintext) or (isinstance(b, Ciphertext) and b.level == level)
            ):
                return a.scale * b.scale
        return self.parameters.scale(level) ** 2

    def _factors(
        self, a: Ciphertext, b: Operand, level: int, scale: float
    ) -> tuple[Ciphertext, Ciphertext | Plaintext]:
        """The pair, adjusted so that its product has this scale."""
        if isinstance(b, Plaintext) or (isinstance(b, Ciphertext) and b.level < a.level):
            return self.lower(a, level, scale=scale / b.scale), b
        return a, self._at(b, level, scale / a.scale)


def _parts(a: Ciphertext | Plaintext) -> tuple[Poly, ...]:
    return a.parts if isinstance(a, Ciphertext) else (a.poly,)
