"""Steps on ciphertexts, in every kind of layout, against the twin."""

from itertools import islice

import numpy as np
import pytest
import torch

from reticent.ckks import Evaluator
from reticent.ckks.secret import SecretKey
from reticent.encrypted.training.packed.machine import CkksTraining, training_keys
from reticent.encrypted.training.trainer import Programs, Trainer, shard_layout
from reticent.encrypted.training.twin import TwinRun
from reticent.encrypted.training.upload import upload_slots
from tests.ckks.insecure import InsecureParameters
from tests.encrypted.training.cases import course_of, stir, texts_for


@pytest.fixture(scope="module")
def secret():
    return SecretKey(InsecureParameters.bootstrapped(log_degree=8, digits=2))


@pytest.fixture(scope="module")
def machine(secret):
    return CkksTraining(Evaluator(secret.evaluation_keys(training_keys(secret.parameters))))


def check_steps(secret, machine, course, rows, steps=1, shards=1):
    layout = shard_layout(course, rows, secret.parameters.slots)
    programs, twin = (
        Programs(stir(course), layout, secret.parameters),
        TwinRun(course, torch.float64),
    )
    trainer, texts = Trainer(programs, machine), texts_for(course, shards * rows)
    slots = upload_slots(layout, course.model.width, bool(course.frozen), *texts)
    prepared = list(trainer.prepare(map(secret.encrypt, slots), shards, 32))
    state, store = trainer.start(secret.encrypt(0)), trainer.operations.store

    def compare(ciphertexts, vector, start=0):
        named = {
            w: vector[p].numpy().reshape(w.detail.initial.shape)
            for w, p in twin.plain.places.items()
        }
        expected = np.concatenate([np.resize(a, layout.period) for a in store.slots(named)]) - start
        found = (
            np.concatenate([np.resize(secret.decrypt(a), layout.period) for a in ciphertexts])
            - start
        )
        assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)

    for step in range(steps):
        before = np.concatenate(
            [np.resize(secret.decrypt(a), layout.period) for a in state[: store.size]]
        )
        loss, used = twin.step(*map(torch.tensor, texts))
        state, report = trainer.update(state, [trainer.gradient(state, s) for s in prepared], step)
        compare(islice(state, store.size, None, 2), twin.moments.chunk(2)[0])
        compare(state[: store.size], twin.stored, before)
        errors, *tallies = (secret.decrypt(a).real for a in report)
        assert errors.mean() / shards == pytest.approx(loss, rel=1e-3)
        assert used.max() < 1
        for tallied, share in zip(tallies, used, strict=True):
            assert share**16 - 1e-3 <= tallied.max() <= 64 * share**16 + 1e-3
    return layout


@pytest.mark.parametrize(
    ("tokens", "rows", "shape", "lanes"),
    [
        (4, 16, {}, 2),  # several blocks a head, and several ciphertexts of offsets
        (2, 2, {}, 8),  # several heads a block, and idle lanes
        (4, 1, {"width": 12, "heads": 3, "inner": 10}, 4),  # blocks that don't fold
    ],
)
def test_a_step_of_all_layers(secret, machine, tokens, rows, shape, lanes):
    course = course_of(tokens=tokens, shape=shape, batch=rows, rank=1)
    assert check_steps(secret, machine, course, rows).lanes == lanes


def test_steps_of_the_last_layer_sum_over_shards(secret, machine):
    course = course_of(tokens=8, outputs=3, layers="last", batch=16, steps=2)
    check_steps(secret, machine, course, 4, steps=2, shards=4)


@pytest.mark.parametrize(("variant", "layers"), [("softmax", 2), ("paper", 1), ("full", 1)])
def test_a_step_of_the_papers_variants(secret, machine, variant, layers):
    course = course_of(variant, shape={"layers": layers}, batch=8, rank=1)
    check_steps(secret, machine, course, 8)
