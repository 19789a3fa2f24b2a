import numpy as np
import pytest

from reticent.ckks import Evaluator, KeyNeeds
from reticent.ckks.secret import SecretKey
from tests.ckks.insecure import InsecureParameters
from tests.ckks.precision import bits


@pytest.mark.parametrize("slots", [1, 2, 16, 512])
@pytest.mark.parametrize("level", [0, 7, None])
def test_both_keys_encrypt(secret, vector, slots, level):
    x = vector(slots)
    assert bits(secret.decrypt(secret.encrypt(x, level=level)), x) > 30
    assert bits(secret.decrypt(secret.public_key().encrypt(x, level=level)), x) > 28


def test_large_values_survive_at_a_level_with_room(secret, vector):
    x = vector() * 1e30
    assert bits(secret.decrypt(secret.encrypt(x)) / 1e30, x / 1e30) > 45


@pytest.mark.parametrize("kind", ["ciphertext", "plaintext", "vector", "short", "number", "zero"])
def test_every_kind_of_operand(secret, evaluator, vector, kind):
    x = vector()
    y = {"short": vector(8), "number": 0.3 - 0.2j, "zero": np.zeros(512)}.get(kind, vector())
    a, b = secret.encrypt(x), y
    if kind in ("ciphertext", "plaintext"):
        b = secret.encrypt(y) if kind == "ciphertext" else evaluator.encode(y, a.level)
    y = np.resize(y, 512)
    assert bits(secret.decrypt(evaluator.add(a, b)), x + y) > 29
    assert bits(secret.decrypt(evaluator.subtract(a, b)), x - y) > 29
    product = evaluator.multiply(a, b)
    assert bits(secret.decrypt(product), x * y) > 28
    assert (product.level, product.scale) == (a.level - 1, a.parameters.scale(a.level - 1))


def test_operands_of_all_zeros(secret, evaluator, vector):
    a, zeros = secret.encrypt(x := vector()), 0 * vector()
    for zero in 0, zeros, secret.encrypt(zeros), evaluator.multiply_whole(a, 0):
        assert bits(secret.decrypt(evaluator.add(evaluator.multiply(a, zero), a)), x) > 20


def test_short_ciphertexts_broadcast(secret, evaluator, vector):
    x, y = vector(4), vector(64)
    product = evaluator.multiply(secret.encrypt(x), secret.encrypt(y))
    assert bits(secret.decrypt(product), np.tile(x, 16) * y) > 28
    assert bits(secret.decrypt(evaluator.add(secret.encrypt(x), y)), np.tile(x, 16) + y) > 29


def test_whole_factors_take_no_level(secret, evaluator, vector):
    x = vector()
    a = evaluator.multiply_whole(secret.encrypt(x, level=0), -3, 2)
    assert bits(secret.decrypt(a), (-3 + 2j) * x) > 28


def test_scales_stay_exact_down_the_whole_chain(secret, evaluator, rng):
    x = np.exp(1j * rng.uniform(0, 7, 512))
    a = secret.encrypt(x)
    while a.level:
        a, x = evaluator.multiply(a, a), x * x
        assert a.scale == a.parameters.scale(a.level)
        assert bits(secret.decrypt(a), x) > 28 - (14 - a.level)


def test_operands_of_different_levels_meet_exactly(secret, evaluator, vector):
    x, y = vector() * 100, vector() * 100
    a, b = secret.encrypt(x), secret.encrypt(y, level=2)
    assert a.scale != b.scale
    for first, second in ((a, b), (b, a)):
        assert bits(secret.decrypt(evaluator.add(first, second)), x + y) > 28
        product = evaluator.multiply(first, second)
        assert bits(secret.decrypt(product), x * y) > 21
        assert product.scale == a.parameters.scale(1)
    assert bits(secret.decrypt(evaluator.multiply(a, evaluator.encode(y, 2))), x * y) > 21


def test_a_sum_of_products_is_relinearised_once(secret, evaluator, vector, monkeypatch):
    xs, ys = [vector() for _ in range(20)], [vector() for _ in range(20)]
    pairs = [(secret.encrypt(x), secret.encrypt(y)) for x, y in zip(xs, ys, strict=True)]
    expected = np.sum(np.multiply(xs, ys), 0) + 0.5 * xs[0] + ys[0]
    decompose, calls = evaluator.switcher.decompose, []
    monkeypatch.setattr(evaluator.switcher, "decompose", lambda c: calls.append(c) or decompose(c))

    at_once = evaluator.dot([*pairs, (pairs[0][0], 0.5)], plus=ys[0])
    assert bits(secret.decrypt(at_once), expected) > 27
    streamed = evaluator.products([(pairs[0][0], 0.5)], plus=ys[0])
    for pair in pairs:
        streamed = evaluator.add(streamed, evaluator.products([pair]))
    assert bits(secret.decrypt(streamed), expected) > 27
    assert bits(secret.decrypt(evaluator.rescale(streamed)), expected) > 27
    assert len(calls) == 2


def test_the_caller_can_choose_level_and_scale(secret, evaluator, vector):
    x = vector()
    a = secret.encrypt(x)
    result = evaluator.dot([(a, a), (a, 2)], level=5, scale=1.5 * 2**42)
    assert (result.level, result.scale) == (5, pytest.approx(1.5 * 2**42, rel=1e-15))
    assert bits(secret.decrypt(result), x * x + 2 * x) > 28


@pytest.mark.parametrize("level", range(15))
def test_rotation_and_conjugation_at_every_level(secret, evaluator, vector, level):
    x = vector()
    a = secret.encrypt(x, level=level)
    steps = [1, 5, -3, 0, 513]
    for step, hoisted in zip(steps, evaluator.rotations(a, steps), strict=True):
        assert bits(secret.decrypt(hoisted), np.roll(x, -step)) > 27
    assert bits(secret.decrypt(evaluator.conjugate(a)), x.conj()) > 27


def test_short_vectors_rotate_within_their_length(secret, evaluator, vector):
    x = vector(4)
    for step in (1, 5, -3, 8):
        assert (
            bits(secret.decrypt(evaluator.rotate(secret.encrypt(x), step)), np.roll(x, -step)) > 28
        )


@pytest.mark.parametrize("digits", [1, 2, 7])
@pytest.mark.parametrize("scale_bits", [30, 40, 47])
def test_other_digits_and_scales_with_keys_of_a_lower_level(vector, digits, scale_bits):
    parameters = InsecureParameters.levelled(6, log_degree=8, scale_bits=scale_bits, digits=digits)
    secret, x = SecretKey(parameters), vector(128)
    needs = KeyNeeds.of(parameters, multiplication=True)
    evaluator = Evaluator(
        secret.evaluation_keys(needs | KeyNeeds.of(parameters, rotations=[2], level=3))
    )
    a = secret.encrypt(x)
    a = evaluator.rotate(evaluator.lower(evaluator.multiply(a, a), 3), 2)
    assert bits(secret.decrypt(a), np.roll(x * x, -2)) > scale_bits - 12
