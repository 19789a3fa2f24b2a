"""Plaintext weights times encrypted features.

A complex weight costs no more than a real one. So (u + i v) x gives a pair of outputs, and the
real part of (u - i v)(x + i y) takes in a pair of inputs, each in the time of one.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from reticent.encrypted.packing.layout import Layout, Values
from reticent.encrypted.packing.machine import C, Machine
from reticent.encrypted.packing.streams import (
    accumulate,
    chunks,
    horner,
    shifts,
    summed,
    twice_real,
)
from reticent.encrypted.packing.tape import Step

_OUTPUTS_AT_ONCE = 16
_INPUTS_AT_ONCE = 64
_GIANTS_AT_ONCE = 8


def linear(
    machine: Machine[C], layout: Layout, step: Step, sources: Sequence[Iterator[C]], level: int
) -> Iterator[C]:
    lanes = layout.lanes
    weights = [
        _in_blocks(_in_blocks(weight, step, lanes).T, source, lanes, -1j).T
        for weight, source in zip(step.weights, step.inputs, strict=True)
    ]
    paired_inputs = any(source.paired for source in step.inputs)
    folded = layout.pairs and lanes > 1 and not (paired_inputs or step.paired)
    if paired_inputs or folded:
        weights = [weight / 2 for weight in weights]
    if lanes > 1:
        results = _by_diagonals(machine, lanes, np.hstack(weights), sources, level + 1, folded)
    elif sum(source.size for source in step.inputs) > 2 * step.size:
        results = _input_by_input(machine, weights, sources, level + 1)
    else:
        results = _output_by_output(machine, weights, sources, level + 1)
    if paired_inputs or folded:
        results = (twice_real(machine, a) for a in results)
    if step.bias is None:
        return results
    biases = _in_blocks(step.bias[:, None], step, lanes).reshape(-1, lanes)
    return map(machine.offset, results, biases)


def _in_blocks(matrix: Values, step: Step, lanes: int, unit: complex = 1j) -> Values:
    """From a row for each feature of `step`, one for each lane of each of its ciphertexts."""
    matrix = np.pad(matrix, [(0, (step.size * lanes << step.paired) - len(matrix)), (0, 0)])
    if not step.paired:
        return matrix
    blocks = matrix.reshape(step.size, 2, lanes, -1)
    return (blocks[:, 0] + unit * blocks[:, 1]).reshape(step.size * lanes, -1)


def _output_by_output(
    machine: Machine[C], weights: Sequence[Values], sources: Sequence[Iterator[C]], level: int
) -> Iterator[C]:
    """Holds the inputs."""
    terms = [(weight, list(source)) for weight, source in zip(weights, sources, strict=True)]
    for start in range(0, len(weights[0]), _OUTPUTS_AT_ONCE):
        rows = slice(start, start + _OUTPUTS_AT_ONCE)
        parts = [machine.matrix(weight[rows], inputs, level) for weight, inputs in terms]
        while parts[0]:
            yield machine.rescale(summed(machine, [part.pop(0) for part in parts]))


def _input_by_input(
    machine: Machine[C], weights: Sequence[Values], sources: Sequence[Iterator[C]], level: int
) -> Iterator[C]:
    """Holds the outputs."""
    totals: dict[int, C] = {}
    for weight, source in zip(weights, sources, strict=True):
        for inputs in chunks(source, _INPUTS_AT_ONCE):
            block, weight = np.hsplit(weight, [len(inputs)])
            for start in range(0, len(block), _OUTPUTS_AT_ONCE):
                terms = machine.matrix(block[start : start + _OUTPUTS_AT_ONCE], inputs, level)
                for row, term in enumerate(terms, start):
                    accumulate(machine, totals, row, term)
            inputs.clear()
    for row in list(totals):
        yield machine.rescale(totals.pop(row))


def _by_diagonals(
    machine: Machine[C],
    lanes: int,
    weight: Values,
    sources: Sequence[Iterator[C]],
    level: int,
    folded: bool,
) -> Iterator[C]:
    """Lanes don't wrap around, so each block has 2 lanes - 1 diagonals.

    The diagonal at giant × babies + baby - (lanes - 1) multiplies the input rotated by `baby`.
    Horner's rule adds the giant steps, and a last rotation takes lanes - 1 off again.
    If `folded`, each input is paired with itself rotated by `lanes`. That halves the diagonals,
    and the result is the real part.
    """
    outputs, inputs = weight.shape[0] // lanes, weight.shape[1] // lanes
    counts = [1 << bits for bits in range(lanes.bit_length())]
    span = lanes if folded else 2 * lanes
    babies = min(counts, key=lambda n: 0.7 * inputs * n + outputs * span / n)
    shifted = []
    for a in (machine.truncate(a, level) for source in sources for a in source):
        if folded:
            a = machine.add(a, machine.times(machine.rotations(a, [lanes])[0], 0, 1))
        shifted += shifts(machine, a, 1, babies)

    def diagonals(block_row: Values, giant: int) -> Values:
        rows = (np.arange(lanes) - 1 - giant) % lanes
        columns = rows + giant + np.arange(babies)[:, None] - (lanes - 1)
        units = np.where(columns < 0, -1j * folded, columns < lanes)
        entries = block_row[rows, :, columns % lanes] * units[..., None]
        return entries.transpose(2, 0, 1).reshape(-1, lanes)

    def giant_steps(block_row: Values) -> Iterator[C]:
        for giants in chunks(reversed(range(0, span, babies)), _GIANTS_AT_ONCE):
            values = np.array([diagonals(block_row, giant) for giant in giants])
            yield from machine.weighted(shifted, values, level)

    for block_row in weight.reshape(outputs, lanes, inputs, lanes):
        total = machine.rescale(horner(machine, giant_steps(block_row), babies))
        yield machine.rotations(total, [1 - lanes])[0]
