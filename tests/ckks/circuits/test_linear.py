import numpy as np
import pytest

from reticent.ckks import (
    EncodedMap,
    Evaluator,
    KeyNeeds,
    LevelError,
    LinearMap,
    MismatchError,
    MissingKeyError,
    RangeError,
    matrix_product,
    sum_rotations,
    sum_slots,
)
from tests.ckks.precision import bits


@pytest.fixture
def with_rotations(parameters, secret, device):
    return lambda steps: Evaluator(
        secret.evaluation_keys(KeyNeeds.of(parameters, rotations=steps, level=6)), device
    )


@pytest.mark.parametrize("unit", [0, 1j])
@pytest.mark.parametrize("shape", [(1, 1), (3, 20), (20, 3), (9, 16)])
def test_a_matrix_times_ciphertexts(secret, evaluator, vector, rng, shape, unit):
    weights = (rng.normal(size=shape) + unit * rng.normal(size=shape)) / abs(1 + unit) ** 2
    xs = [vector() for _ in range(shape[1])]
    weights[-1] *= shape == (1, 1)
    inputs = [secret.encrypt(x, level=3 + i % 2) for i, x in enumerate(xs)]
    for rescale in (True, False):
        results = matrix_product(evaluator, weights, inputs, rescale=rescale)
        assert bits(np.array([secret.decrypt(a) for a in results]), weights @ xs) > 27
    assert evaluator.rescale(results[0]).scale == secret.parameters.scale(2)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([[1, 2]], "column"),
        ([1], "column"),
        ([["a"]], "numbers"),
        ([[np.nan]], "finite"),
        ([[1e9]], "smaller"),
    ],
)
def test_bad_weights(secret, evaluator, weights, cause):
    with pytest.raises(RangeError, match=cause):
        matrix_product(evaluator, weights, [secret.encrypt(1)])


@pytest.mark.parametrize("slots", [1, 8, 64, 512])
def test_a_dense_matrix_by_diagonals(secret, with_rotations, vector, slots):
    matrix, x = np.array([vector(slots) for _ in range(slots)]) / slots**0.5, vector(slots)
    linear = LinearMap.from_matrix(matrix)
    assert len(linear.rotations) <= 3 * slots**0.5
    encoded = EncodedMap(with_rotations(linear.rotations), linear, 6)
    for level in (6, 9):
        result = encoded(secret.encrypt(x, level=level))
        assert bits(secret.decrypt(result), matrix @ x) > 26
        assert (result.level, result.scale) == (5, secret.parameters.scale(5))


@pytest.mark.parametrize("offsets", [[], [0], [7], [-1, 511], [-64, -32, 0, 32, 200]])
def test_a_few_diagonals(secret, with_rotations, vector, offsets):
    diagonals, x = {k: vector(16) for k in offsets}, vector()
    linear = LinearMap(diagonals, 512)
    result = EncodedMap(with_rotations(linear.rotations), linear, 2)(secret.encrypt(x, level=2))
    expected = sum(np.tile(d, 32) * np.roll(x, -k) for k, d in diagonals.items())
    assert bits(secret.decrypt(result), expected) > 27


def test_misused_maps(secret, evaluator):
    with pytest.raises(MissingKeyError, match="rotation by 2"):
        EncodedMap(evaluator, LinearMap({2: 1}, 8), 3)
    encoded = EncodedMap(evaluator, LinearMap({1: 1}, 8), 3)
    with pytest.raises(MismatchError, match="16 slots"):
        encoded(secret.encrypt(np.ones(16)))
    with pytest.raises(LevelError):
        encoded(secret.encrypt(1, level=2))
    for matrix in (np.ones((3, 3)), np.ones((2, 4)), [[np.nan]]):
        with pytest.raises(RangeError):
            LinearMap.from_matrix(matrix)


@pytest.mark.parametrize(("count", "stride"), [(1, 1), (8, 3), (32, -1), (16, 32), (512, 1)])
def test_sums_across_slots(secret, with_rotations, vector, count, stride):
    x = vector()
    evaluator = with_rotations(sum_rotations(count, stride))
    result = sum_slots(evaluator, secret.encrypt(x, level=6), count, stride)
    assert result.slots == (stride if count * stride == 512 else 512)
    expected = sum(np.roll(x, -i * stride) for i in range(count))
    assert bits(np.resize(secret.decrypt(result), 512), expected) > 24
