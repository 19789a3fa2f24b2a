"""Files of ciphertexts that the server reads and writes."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from reticent.ckks import Ciphertext, Device, Parameters, read_ciphertexts, write_ciphertexts
from reticent.encrypted.stored import whole_file
from reticent.errors import InputError


def load(path: Path, parameters: Parameters, device: Device) -> list[Ciphertext]:
    with path.open("rb") as file:
        return [a.to(device) for a in read_ciphertexts(file, parameters)]


def save(path: Path, ciphertexts: Iterable[Ciphertext]) -> None:
    with whole_file(path) as file:
        write_ciphertexts(file, ciphertexts)


def uploaded(
    path: Path,
    parameters: Parameters,
    device: Device,
    key_id: str,
    level: int,
    count: int,
    slots: int | None = None,
) -> Iterator[Ciphertext]:
    """All are checked before the first is given, and each is let go once it has been."""
    inputs = load(path, parameters, device)
    if len(inputs) != count or not all(
        (a.key_id.hex(), a.level, len(a.parts), a.slots) == (key_id, level, 2, slots or a.slots)
        and math.isclose(a.scale, parameters.scale(level))
        for a in inputs
    ):
        raise InputError("The ciphertexts don't fit this model, these keys and this batch size.")
    return (inputs.pop(0) for _ in range(count))
