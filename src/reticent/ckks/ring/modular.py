"""Exact modular arithmetic on integers held in float64.

A prime q is under 2^50, and its residues are centred: |x| < q/2. Every integer up to 2^53 is a
float64, and fma(x, y, -fl(xy)) is the exact rounding error of a product. The bounds in this
module keep each result an integer under 2^53, so none is ever rounded.

numba's disk cache watches only a kernel's own file. After a change here or in simd.py, delete this
folder's __pycache__.
"""

import math
from collections.abc import Callable
from typing import Any

from numba import njit

from reticent.ckks.ring.simd import Vector, fma, rint, splat

inline = njit(forceinline=True, error_model="numpy")

Modulus = tuple[Vector, Vector]  # -q and 1/q in every lane
_ROUNDER = 1.5 * 2.0**52  # float64s near this one are exactly the integers


def kernel(function: Callable[..., Any]) -> Any:
    """Compiled on first use, and cached if numba finds a folder that it can write to."""
    try:
        return njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:
        return njit(function, nogil=True, error_model="numpy")


@inline
def modulus(q: float) -> Modulus:
    return splat(-q), splat(1.0 / q)


@inline
def reduce(x: Vector, q: Modulus) -> Vector:
    """x - q round(x/q), for |x/q| < 2^51. Its size is at most q/2 + |x| / 2^53.

    For |x| < 2^52 the excess is under 1/2, so the result is the centred residue itself.
    """
    quotient = fma(x, q[1], splat(_ROUNDER)) - splat(_ROUNDER)
    return fma(quotient, q[0], x)


@inline
def multiply(x: Vector, w: Vector, q: Modulus) -> Vector:
    """x w mod q, for |x| < 2^52 and a centred w. Its size is at most q/2 + |x| q / 2^53."""
    product = x * w
    return reduce(product, q) + fma(x, w, -product)


@inline
def summation(largest: float) -> tuple[float, int]:
    """The offset, and the number of products between folds, for products up to `largest`.

    A sum is kept as high + low - offset. With products under 2^b (b <= 100) and 2^g of them,
    high stays within 2^(b+g) of the offset 3 * 2^(b+g), so it is a multiple of 2^(b+g-51).
    What that rounds away goes to low, and totals at most 2^(b+2g-52) <= 2^52.
    """
    b = max(math.frexp(largest)[1], 80)
    g = (104 - b) // 2
    return math.ldexp(3.0, b + g), 1 << g


@inline
def accumulate(high: Vector, low: Vector, x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """Add x y to the sum high + low, exactly."""
    total = fma(x, y, high)
    return total, low + fma(x, y, high - total)


@inline
def fold(high: Vector, low: Vector, offset: Vector, q: Modulus) -> Vector:
    """high + low - offset mod q, at most 2^51 in size: the next `low`, or a `reduce` from done."""
    high = high - offset
    return fma(rint(high * q[1]), q[0], high) + reduce(low, q)
