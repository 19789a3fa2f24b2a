import numpy as np
import pytest

from reticent.ckks import Evaluator, KeyNeeds, best_device
from reticent.ckks.secret import SecretKey
from tests.ckks.insecure import InsecureParameters


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def cuda():
    if best_device() != "cuda":
        pytest.skip("There is no GPU, or no CuPy.")
    return "cuda"


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture(scope="session")
def parameters():
    return InsecureParameters.levelled(14, log_degree=10, digits=3)


@pytest.fixture(scope="session")
def secret(parameters):
    return SecretKey(parameters)


@pytest.fixture(scope="session")
def evaluator(parameters, secret, device):
    needs = KeyNeeds.of(parameters, multiplication=True, conjugation=True, rotations=[1, 5, -3])
    return Evaluator(secret.evaluation_keys(needs), device)


@pytest.fixture
def vector(parameters, rng):
    """Makes random complex vectors with parts in [-1, 1]."""
    return lambda slots=parameters.slots: rng.uniform(-1, 1, (slots, 2)) @ [1, 1j]
