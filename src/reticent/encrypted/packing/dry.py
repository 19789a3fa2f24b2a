"""A dry run: it computes nothing, and counts time, memory and keys."""

from collections.abc import Sequence

from reticent.ckks import KeyNeeds, Parameters, bootstrap_keys, sum_rotations
from reticent.ckks.scheme.keys import CONJUGATION, MULTIPLICATION, KeyName, rotation
from reticent.encrypted.packing.layout import Values

# Milliseconds for a limb of ring 2^16, on one Zen 3 core.
_PASS = 0.055  # over one polynomial, in a sum
_PRODUCT = 0.019  # of two polynomials, or of a weight and a ciphertext
_TRANSFORM = 0.32
_ENCODE = 0.045  # values of a short period
_BOOTSTRAP, _SINE = 1650, 720  # for all limbs; each ciphertext of a pair takes a sine
_FOURIER_BYTES = 2 << 30  # the bootstrapper's encoded maps, at ring 2^16


class TooLargeError(Exception):
    """The run would pass its budget of memory."""


class Ghost:
    """Stands for a ciphertext. Its memory counts for as long as it lives."""

    def __init__(self, run: "DryRun", level: int, parts: int = 2, viewed: "Ghost | None" = None):
        self.level, self.parts, self._viewed, self._run = level, parts, viewed, run
        self.limbs = parts * (level + 1)
        self._bytes = 0 if viewed else 8 * run.parameters.degree * self.limbs
        run.hold(self._bytes)

    def __del__(self) -> None:
        self._run.held -= self._bytes


class DryRun:
    def __init__(self, parameters: Parameters, budget: float) -> None:
        self.parameters, self._budget = parameters, budget
        self.held = self.peak = 0
        self.seconds = 0.0
        self._keys: dict[KeyName, int] = {}
        self._bootstraps = False

    @property
    def needs(self) -> KeyNeeds:
        needs = KeyNeeds(self.parameters, self._keys)
        return needs | bootstrap_keys(self.parameters) if self._bootstraps else needs

    def hold(self, size: int) -> None:
        self.held += size
        self.peak = max(self.peak, self.held)
        if self.peak > self._budget:
            raise TooLargeError

    def truncate(self, a: Ghost, level: int) -> Ghost:
        return Ghost(self, level, viewed=a)

    def lower(self, a: Ghost, level: int) -> Ghost:
        return a if a.level == level else self.rescale(self.times(self.truncate(a, level + 1), 1))

    def add(self, *terms: Ghost) -> Ghost:
        self._spend(_PASS * sum(a.limbs for a in terms))
        return Ghost(self, terms[0].level, terms[0].parts)

    def offset(self, a: Ghost, values: Values) -> Ghost:
        return self.add(a)

    def times(self, a: Ghost, real: int, imaginary: int = 0) -> Ghost:
        return self.add(a)

    def conjugate(self, a: Ghost) -> Ghost:
        self._switch([CONJUGATION], a.level, divisions=1)
        return Ghost(self, a.level)

    def products(self, pairs: Sequence[tuple[Ghost, Ghost]], level: int) -> Ghost:
        self._spend((4 * _PRODUCT * len(pairs) + 3 * _PASS) * (level + 1))
        return Ghost(self, level, 3)

    def weighted(self, inputs: Sequence[Ghost], values: Values, level: int) -> list[Ghost]:
        encode = _TRANSFORM if values.shape[2] * 8 > self.parameters.slots else _ENCODE
        self._spend((2 * _PRODUCT + encode) * len(values) * len(inputs) * (level + 1))
        return [Ghost(self, level) for _ in values]

    def matrix(self, weights: Values, inputs: Sequence[Ghost], level: int) -> list[Ghost]:
        self._spend(_PRODUCT * weights.size * (level + 1))
        return [Ghost(self, level) for _ in weights]

    def rescale(self, a: Ghost) -> Ghost:
        if a.parts == 3:
            self._switch([MULTIPLICATION], a.level, divisions=1)
        else:
            self._spend(_TRANSFORM * a.limbs)
        return Ghost(self, a.level - 1)

    def rotations(self, a: Ghost, steps: Sequence[int]) -> list[Ghost]:
        self._switch([rotation(step, self.parameters) for step in steps], a.level, len(steps))
        return [Ghost(self, a.level) for _ in steps]

    def total(self, a: Ghost, count: int, stride: int) -> Ghost:
        names = [rotation(step, self.parameters) for step in sum_rotations(count, stride)]
        for start in range(0, len(names), 3):
            self._switch(names[start : start + 3], a.level, divisions=1)
        return Ghost(self, a.level)

    def refresh(self, pair: Sequence[Ghost], bound: float) -> list[Ghost]:
        if not self._bootstraps:
            self._bootstraps = True
            self.hold(_FOURIER_BYTES * self.parameters.degree >> 16)
        self._spend(_BOOTSTRAP + _SINE * len(pair))
        return [Ghost(self, self.parameters.top_level) for _ in pair]

    def _switch(self, names: Sequence[KeyName], level: int, divisions: int) -> None:
        for name in names:
            self._keys[name] = max(level, self._keys.get(name, 0))
        digits, limbs = len(self.parameters.digits(level)), level + 1
        limbs += min(limbs, len(self.parameters.special))
        transforms = digits + 2.5 * divisions
        self._spend(limbs * (_TRANSFORM * transforms + 3 * _PASS * digits * len(names)))

    def _spend(self, milliseconds: float) -> None:
        self.seconds += milliseconds / 1000 * self.parameters.degree / 2**16
