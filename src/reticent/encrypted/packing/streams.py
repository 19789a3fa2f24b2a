"""Ciphertexts one after another. A batch's activations are too large to hold all at once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from reticent.encrypted.packing.machine import C, Machine

T = TypeVar("T")
_HOISTED = 4  # more would save little, and each needs a key of its own


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def shifts(machine: Machine[C], a: C, step: int, count: int) -> list[C]:
    """a rotated by 0, step, 2 step and so on."""
    shifted = [a]
    while more := min(_HOISTED, count - len(shifted)):
        shifted += machine.rotations(shifted[-1], [step * (i + 1) for i in range(more)])
    return shifted


def horner(machine: Machine[C], terms: Iterable[C], step: int) -> C:
    """The sum of the terms, each rotated by `step` once for every term after it. One key does."""
    remaining = iter(terms)
    total = next(remaining)
    for term in remaining:
        total = machine.add(machine.rotations(total, [step])[0], term)
    return total


def twice_real(machine: Machine[C], a: C) -> C:
    return machine.add(a, machine.conjugate(a))


def accumulate(machine: Machine[C], totals: dict[T, C], key: T, term: C) -> None:
    totals[key] = machine.add(totals[key], term) if key in totals else term


def summed(machine: Machine[C], terms: Sequence[C]) -> C:
    return machine.add(*terms) if len(terms) > 1 else terms[0]
