import numpy as np
import pytest

from reticent.ckks import (
    Bootstrapper,
    Evaluator,
    LevelError,
    MismatchError,
    MissingKeyError,
    ParameterError,
    Parameters,
    RangeError,
    bootstrap_keys,
)
from reticent.ckks.secret import SecretKey
from tests.ckks.insecure import InsecureParameters
from tests.ckks.precision import bits

# The smallest ring whose bootstrap has all the stages of ring 2^16.
PARAMETERS = InsecureParameters.bootstrapped(10, log_degree=12, digits=2)
SLOTS = PARAMETERS.slots


@pytest.fixture(scope="module")
def secret():
    return SecretKey(PARAMETERS)


@pytest.fixture(scope="module")
def keys(secret):
    return secret.evaluation_keys(bootstrap_keys(PARAMETERS))


@pytest.fixture(scope="module")
def evaluator(keys, device):
    return Evaluator(keys, device)


@pytest.fixture(scope="module")
def bootstrapper(evaluator):
    return Bootstrapper(evaluator)


INPUTS = {
    "ramp": np.linspace(-1, 1, SLOTS),
    "ones": np.ones(SLOTS),
    "minus ones": -np.ones(SLOTS),
    "signs": np.resize([1, -1], SLOTS),
    "zeros": np.zeros(SLOTS),
    "spike": np.eye(1, SLOTS)[0],
    "short": np.array([0.5, -1]),
}


@pytest.mark.parametrize("x", INPUTS.values(), ids=INPUTS)
def test_any_real_input_keeps_17_bits(secret, bootstrapper, x):
    result = bootstrapper.refresh_real(secret.encrypt(x, level=3))
    assert (result.level, result.scale) == (13, PARAMETERS.scale(13))
    assert bits(secret.decrypt(result), x) > 17


def test_complex_values_and_pairs(secret, bootstrapper, vector):
    x = vector(SLOTS)
    assert bits(secret.decrypt(bootstrapper.refresh(secret.encrypt(x))), x) > 17
    assert bits(secret.decrypt(bootstrapper.refresh_real(secret.encrypt(x))), x.real) > 17
    a, b = bootstrapper.refresh_pair(secret.encrypt(x.real, level=3), secret.encrypt(x.imag[:8]))
    assert bits(secret.decrypt(a), x.real) > 17
    assert bits(secret.decrypt(b), x.imag[:8]) > 17


@pytest.mark.parametrize("bound", [1 / 16, 7.3, 1000, 40000, 65536])
def test_precision_follows_the_declared_bound(secret, bootstrapper, bound):
    result = bootstrapper.refresh_real(secret.encrypt(INPUTS["ramp"] * bound, level=5), bound)
    assert result.scale == PARAMETERS.scale(13)
    assert bits(secret.decrypt(result) / bound, INPUTS["ramp"]) > 17


def test_a_slot_beyond_the_bound_spoils_no_other(secret, bootstrapper):
    x = INPUTS["ramp"] + 1e4 * INPUTS["spike"]
    found = secret.decrypt(bootstrapper.refresh_real(secret.encrypt(x, level=3)))
    assert abs(found[0] - x[0]) > 1
    assert bits(found[1:], x[1:]) > 17


def test_ten_multiplications_fit_between_bootstraps(secret, evaluator, bootstrapper, rng):
    x = np.exp(1j * rng.uniform(0, 7, SLOTS))
    turn = secret.encrypt(x)
    a = bootstrapper.refresh(secret.encrypt(x, level=3))
    for _ in range(10):
        a = evaluator.multiply(a, turn)
    assert bits(secret.decrypt(bootstrapper.refresh(a)), x**11) > 16


@pytest.mark.parametrize("slots", [1, 2, 32, 1024])
def test_few_slots(secret, device, vector, slots):
    keys = secret.evaluation_keys(bootstrap_keys(PARAMETERS, slots))
    bootstrapper, x = Bootstrapper(Evaluator(keys, device), slots), vector(slots)
    assert bits(secret.decrypt(bootstrapper.refresh(secret.encrypt(x, level=3))), x) > 17
    with pytest.raises(MismatchError, match=f"only {slots}"):
        bootstrapper.refresh(secret.encrypt(np.ones(2 * slots)))


def test_few_slots_need_smaller_keys():
    secure = Parameters.bootstrapped()
    assert bootstrap_keys(secure, 64).memory_bytes < 0.7 * bootstrap_keys(secure).memory_bytes


def test_the_gpu_gives_the_same_bits(secret, keys, cuda, vector):
    a = secret.encrypt(vector(SLOTS), level=3)
    results = [Bootstrapper(Evaluator(keys, device)).refresh(a) for device in ("cpu", cuda)]
    for on_cpu, on_gpu in zip(*(result.parts for result in results), strict=True):
        assert not isinstance(on_gpu.limbs, np.ndarray)
        assert np.array_equal(on_cpu.on_host(), on_gpu.on_host())


def test_misuse(parameters, secret, evaluator, bootstrapper):
    with pytest.raises(LevelError, match="needs level 3"):
        bootstrapper.refresh(secret.encrypt(1, level=2))
    for bound in (0, -1, np.nan, 1e6):
        with pytest.raises(RangeError, match="bound"):
            bootstrapper.refresh(secret.encrypt(1), bound)
    with pytest.raises(RangeError, match="Rescale"):
        bootstrapper.refresh(evaluator.products([(secret.encrypt(1), 2)]))
    with pytest.raises(MismatchError, match="another secret key"):
        bootstrapper.refresh(SecretKey(PARAMETERS).encrypt(1))
    with pytest.raises(MissingKeyError, match="rotation by"):
        Bootstrapper(evaluator, 4)
    with pytest.raises(ParameterError, match="can't bootstrap"):
        bootstrap_keys(parameters)
