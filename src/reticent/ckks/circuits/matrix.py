"""A plaintext matrix times a vector of ciphertexts: a matrix product on limbs, with no keys."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from reticent.ckks.errors import RangeError
from reticent.ckks.scheme.ciphertext import Ciphertext
from reticent.ckks.scheme.evaluator import Evaluator
from reticent.ckks.scheme.scales import require_precision


def matrix_product(
    evaluator: Evaluator,
    weights: ArrayLike,
    inputs: Sequence[Ciphertext],
    *,
    rescale: bool = True,
) -> list[Ciphertext]:
    """Σ_i weights[t, i] inputs[i] for each row t, slot by slot. It takes one level.

    Complex weights cost the same as real ones. Without `rescale` the results are like those of
    `Evaluator.products`.
    """
    matrix = np.asarray(weights)
    if matrix.dtype.kind not in "biufc" or matrix.shape[1:] != (len(inputs),) or not matrix.size:
        raise RangeError(
            f"The weights must be a matrix of numbers with a column for each of the "
            f"{len(inputs)} ciphertexts, but they have shape {matrix.shape} and type "
            f"{matrix.dtype}."
        )
    for a in inputs:
        evaluator.check(a, relinearised=True)
    lowest = min(inputs, key=lambda a: a.level)
    evaluator.require_levels(lowest, 1)
    scale = evaluator.parameters.scale(lowest.level) ** 2
    weight_scale = scale / lowest.scale
    require_precision(evaluator.parameters, weight_scale)
    limit = 2.0**62 / weight_scale
    matrix = matrix.astype(np.complex128)
    if not (np.abs(matrix) < limit).all():
        raise RangeError(f"Each weight must be finite, and smaller than {limit:.3g}.")
    whole = np.rint(matrix * weight_scale)
    real = whole.real.astype(np.int64)
    imaginary = whole.imag.astype(np.int64) if whole.imag.any() else None

    inputs = [evaluator.lower(a, lowest.level, scale=lowest.scale) for a in inputs]
    slots = max(a.slots for a in inputs)
    firsts, seconds = (
        evaluator.ring.matrix_product(real, [a.parts[part] for a in inputs], imaginary)
        for part in (0, 1)
    )
    results = []
    while firsts:  # popped, so that each one's memory serves the next result
        result = lowest.derived((firsts.pop(), seconds.pop()), scale, slots)
        results.append(evaluator.rescale(result) if rescale else result)
    return results[::-1]
