"""Every kernel against Python integers."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reticent.ckks.ring import cpu
from reticent.ckks.ring.basis import divide, extend, to_floats
from reticent.ckks.ring.devices import backend_of
from reticent.ckks.ring.primes import bit_reversal, centred, find_primes, is_prime, twiddles
from reticent.ckks.ring.ring import Ring

SIZES = [50] * 10 + [49, 48, 47, 40, 30, 24]
ALL = range(len(SIZES))

seeded = settings(derandomize=True, deadline=None, max_examples=20, database=None)
seeds = st.integers(0, 2**32)
styles = st.sampled_from(["uniform", "extreme", "largest"])


def make_ring(device, degree, sizes=SIZES):
    return Ring(degree, find_primes(sizes, degree), backend_of(device))


@pytest.fixture(scope="module")
def ring(device):
    return make_ring(device, 64)


def residues(ring, basis, seed, style="uniform"):
    rng = np.random.default_rng(seed)
    half = np.array(ring.moduli(basis))[:, None] // 2
    shape = len(basis), ring.degree
    if style == "uniform":
        return ring.from_limbs(rng.integers(-half, half + 1, shape), basis)
    signs = rng.choice([-1, 1], shape) if style == "extreme" else np.ones(shape, int)
    return ring.from_limbs(signs * (half - rng.integers(0, 2, shape)), basis)


def integers(poly):
    limbs = poly.on_host()
    assert (limbs == np.rint(limbs)).all()
    return limbs.astype(np.int64).astype(object)


def column(ring, basis):
    return np.array(ring.moduli(basis), object)[:, None]


def coefficients(ring, poly):
    """The centred coefficients, by the Chinese remainder theorem."""
    primes = ring.moduli(poly.basis)
    (limbs,) = ring.inverse([poly], [[centred(pow(ring.degree, -1, q), q) for q in primes]])
    product = math.prod(primes)
    units = np.array([product // q * pow(product // q, -1, q) for q in primes], object)
    return centred(units @ integers(limbs), product)


def slow_transform(values, roots, q):
    """Cooley-Tukey on Python integers."""
    blocks = values[None]
    while blocks.shape[1] > 1:
        upper, lower = np.hsplit(blocks, 2)
        lower = lower * roots[len(blocks) : 2 * len(blocks), None] % q
        blocks = np.stack([upper + lower, upper - lower], 1).reshape(2 * len(blocks), -1)
    return centred(blocks[:, 0], q)


def test_primes_agree_with_trial_division():
    expected = [n for n in range(2, 3000) if all(n % d for d in range(2, math.isqrt(n) + 1))]
    assert [n for n in range(3000) if is_prime(n)] == expected
    assert not is_prime(341550071728321)  # fools every base up to 19


@seeded
@given(seeds, styles)
def test_the_transform_evaluates_at_odd_powers_of_the_root(ring, seed, style):
    poly = residues(ring, ALL, seed, style)
    before = integers(poly)
    ring.forward([poly])
    for q, old, new in zip(ring.primes, before, integers(poly), strict=True):
        root = int(twiddles(q, 64)[0, 32])
        assert pow(root, 64, q) == q - 1
        points = np.array([pow(root, 2 * int(k) + 1, q) for k in bit_reversal(64)], object)
        assert (new == centred(np.polyval(old[::-1], points), q)).all()


@pytest.mark.parametrize("style", ["uniform", "extreme", "largest"])
@pytest.mark.parametrize("log_degree", [7, 11, 12, 13, 16])
def test_long_transforms_are_exact_both_ways(device, log_degree, style):
    ring = make_ring(device, 1 << log_degree, [50, 49, 48, 30])
    basis = range(4)
    original = residues(ring, basis, log_degree, style)
    poly = ring.from_limbs(original.on_host().copy(), basis)
    ring.forward([poly])
    for q, old, new in zip(ring.primes, integers(original), integers(poly), strict=True):
        roots = twiddles(q, ring.degree)[0].astype(np.int64).astype(object)
        assert (new == slow_transform(old, roots, q)).all()

    (back,) = ring.inverse([original], [[centred(pow(ring.degree, -1, q), q) for q in ring.primes]])
    ring.forward([back])
    assert (back.on_host() == original.on_host()).all()


@seeded
@given(seeds, styles, st.sampled_from([0, 1, 7, 8, 9, 16, 17, 100]))
def test_sums_of_products_are_exact(ring, seed, style, count):
    terms = [
        (residues(ring, ALL, [seed, i], style), residues(ring, ALL, [seed, i, 1], style))
        for i in range(count)
    ]
    expected = sum((integers(x) * integers(y) for x, y in terms), np.zeros((len(ALL), 64), object))
    (found,) = ring.sums(ALL, [terms])
    assert (integers(found) == centred(expected, column(ring, ALL))).all()


def test_a_term_is_zero_where_a_factor_has_no_limb(ring):
    x, y = residues(ring, range(2, 9), 0), residues(ring, range(4, 12), 1)
    (found,) = ring.sums(range(3, 11), [[(x, y)]])
    expected = np.zeros((8, 64), object)
    expected[1:6] = centred(integers(x)[2:] * integers(y)[:5], column(ring, range(4, 9)))
    assert (integers(found) == expected).all()
    with pytest.raises(ValueError, match="no limbs"):
        x.on(range(3, 11))


@pytest.mark.parametrize("power", [3, 5, 25, 1001, 4095])
def test_automorphisms_substitute_a_power_of_x(device, rng, power):
    ring, basis = make_ring(device, 2048, [50, 40]), range(2)
    values = rng.integers(-1000, 1000, 2048)
    spread = np.zeros(4096, int)
    spread[np.arange(2048) * power % 4096] = values
    term = ring.lift(values.astype(float), basis), ring.constant(basis, 1)
    (moved,) = ring.sums(basis, [[term]], [power])
    assert (coefficients(ring, moved) == spread[:2048] - spread[2048:]).all()


@pytest.mark.parametrize("width", [2, 32, 64, 128, 1024])
def test_huge_and_sparse_coefficients_are_lifted_exactly(device, rng, width):
    ring, basis = make_ring(device, 1024, [50, 50, 40, 30]), range(4)
    values = np.rint(rng.normal(size=width) * 2.0 ** rng.integers(0, 160, width))
    poly = ring.lift(values, basis)
    assert poly.width == (max(width, 32) if width <= 64 else 1024)
    (whole,) = ring.sums(basis, [[(poly, ring.constant(basis, 1))]])
    expected = np.zeros(1024, object)
    expected[:: 1024 // width] = [int(value) for value in values]
    assert (coefficients(ring, whole) == expected).all()
    np.testing.assert_allclose(to_floats(ring, whole), expected.astype(float), rtol=1e-15)


@seeded
@given(seeds, styles, st.sampled_from([range(1), range(10), range(3, 16), range(14, 16)]))
def test_extension_keeps_the_centred_value(ring, seed, style, basis):
    poly = residues(ring, basis, seed, style)
    value = coefficients(ring, poly)
    (pieces,) = extend(ring, [poly], ALL)
    (whole,) = ring.sums(ALL, [[(piece, ring.constant(ALL, 1)) for piece in pieces]])
    product, extended = math.prod(ring.moduli(basis)), coefficients(ring, whole)
    assert not ((extended - value) % product).any()
    assert max(abs(extended)) <= product // 2 + (product >> 45)


@seeded
@given(seeds, st.sampled_from([range(15), range(1), range(10, 16), range(9, 14)]))
def test_division_rounds_to_the_nearest(ring, seed, kept):
    polys = [residues(ring, ALL, [seed, i]) for i in range(2)]
    modulus = math.prod(ring.moduli(kept))
    divisor = math.prod(ring.primes) // modulus
    for poly, found in zip(polys, divide(ring, polys, kept), strict=True):
        expected = (coefficients(ring, poly) + divisor // 2) // divisor
        assert (coefficients(ring, found) == centred(expected, modulus)).all()


@seeded
@given(seeds, styles, st.sampled_from([1, 8, 9, 16, 33, 128, 300]))
def test_matrix_products_are_exact(ring, seed, style, count):
    polys = [residues(ring, ALL, [seed, i], style) for i in range(count)]
    weights = np.random.default_rng(seed).integers(-(2**62), 2**62, (9, count))
    weights[0], weights[1] = ring.primes[0] // 2, -(ring.primes[12] // 2)
    expected = np.tensordot(weights.astype(object), np.array([integers(p) for p in polys]), 1)
    for found, row in zip(ring.matrix_product(weights, polys), expected, strict=True):
        assert (integers(found) == centred(row, column(ring, ALL))).all()


def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    monkeypatch.setattr(cpu, "_WORK_PER_THREAD", 1)
    ring, results = make_ring("cpu", 4096), []
    x, y = residues(ring, ALL, 0), residues(ring, ALL, 1)
    for ring.backend.threads in (1, 2, 3, 37):
        (result,) = divide(ring, ring.sums(ALL, [[(x, y)]], [5]), range(3, 12))
        mixed = ring.matrix_product(np.arange(128).reshape(8, 16), [result] * 16)
        results.append([poly.limbs for poly in mixed])
    assert all(np.array_equal(result, results[0]) for result in results)
