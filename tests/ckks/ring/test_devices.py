import numpy as np
import pytest

from reticent.ckks import Evaluator, KeyNeeds, ParameterError, best_device
from reticent.ckks.ring import devices


def test_without_cupy_the_cpu_is_chosen_and_the_gpu_refused(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    assert best_device() == "cpu"
    with pytest.raises(ParameterError, match="CuPy"):
        devices.backend_of("cuda")


def test_an_unknown_device_is_refused(parameters, secret):
    with pytest.raises(ParameterError, match="must be"):
        Evaluator(secret.evaluation_keys(KeyNeeds.of(parameters)), "tpu")


def test_work_that_does_not_fit_the_gpu_stays_on_the_cpu(cuda):
    assert [best_device(2**20), best_device(2**50)] == [cuda, "cpu"]


def test_a_ciphertext_moves_there_and_back(secret, cuda, vector):
    a = secret.encrypt(vector())
    there = a.to(cuda)
    assert not any(isinstance(part.limbs, np.ndarray) for part in there.parts)
    for before, after in zip(a.parts, there.to("cpu").parts, strict=True):
        assert np.array_equal(before.limbs, after.limbs)
