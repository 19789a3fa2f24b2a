"""The circuit on ciphertexts, in every layout, against the twin."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from reticent.ckks import Evaluator
from reticent.ckks.secret import SecretKey
from reticent.encrypted.model.circuit import forward
from reticent.encrypted.model.twin import Twin
from reticent.encrypted.model.weights import LowRank
from reticent.encrypted.packing.execution import Execution
from reticent.encrypted.packing.layout import Layout, layouts_for
from reticent.encrypted.packing.machine import CkksMachine
from reticent.encrypted.packing.plan import rehearse
from reticent.encrypted.packing.schedule import depth_of
from reticent.encrypted.packing.tape import Tape
from tests.ckks.insecure import InsecureParameters
from tests.encrypted.tiny import random_model


def compare(model, layout, parameters=None, twin_model=None):
    """Check outputs and witnesses, with just the keys that the dry run asks for."""
    tape, rng = Tape(model, layout), np.random.default_rng(1)
    parameters = parameters or InsecureParameters.levelled(
        depth_of(tape.steps), log_degree=10, scale_bits=36, digits=2
    )
    lengths = rng.integers(2, layout.tokens + 1, layout.rows)
    mask = np.arange(layout.tokens) < lengths[:, None]
    x = rng.normal(size=(layout.rows, layout.tokens, model.width))
    x = np.where(mask[..., None], x, x[:, :1])
    twin = Twin(torch.tensor(mask))
    expected = forward(twin, (twin_model or model).mapped(torch.tensor), torch.tensor(x))[:, 0]

    rehearsal, secret = rehearse(tape, parameters), SecretKey(parameters)
    slots = [layout.pack(mask[..., None].repeat(layout.lanes, 2), 0)]
    slots += [layout.pack(x, block) for block in range(layout.blocks(model.width))]
    inputs = (secret.encrypt(values, level=rehearsal.batching.level) for values in slots)
    machine = CkksMachine(Evaluator(secret.evaluation_keys(rehearsal.needs)))
    results = Execution(machine, tape, rehearsal.schedule, 32).run(inputs, lambda _, s: s)
    values = [layout.unpack(secret.decrypt(a)).real for a in results]

    for index, size in enumerate(rehearsal.batching.witnesses):
        witness, values = np.array(values[:size]), values[size:]
        seen = witness.sum(3).max((0, 2)) if index % 2 else witness.max((0, 2, 3))
        np.testing.assert_allclose(seen, twin.witnesses[index], rtol=2e-3, atol=1e-4)
    outputs = np.hstack([block[:, 0] for block in values])[:, : expected.shape[1]]
    assert expected.abs().max() > 0.1
    np.testing.assert_allclose(outputs, expected, atol=1e-3)
    return rehearsal.batching


@pytest.mark.parametrize(
    "layout",
    [*layouts_for(8, 16, 512), Layout(8, 32, 2), *layouts_for(8, 16, 512, pairs=True)],
    ids=str,
)
def test_every_layout_agrees_with_the_twin(layout):
    assert compare(random_model(), layout).bootstraps == 0


@pytest.mark.parametrize(
    "layout",
    [Layout(32, 1, 8, 2), Layout(4, 1, 16, 4), Layout(32, 16, 1), Layout(16, 8, 2, 2, True)],
    ids=str,
)
def test_widths_that_fill_no_ciphertext_and_other_lengths(layout):
    compare(random_model(width=12, heads=3, head_width=4, inner=70, outputs=0), layout)


@pytest.mark.parametrize("layout", [Layout(4, 1, 16, 4), Layout(4, 128, 1, 1, True)], ids=str)
def test_an_adapter_acts_like_its_merged_weights(layout):
    model, rng = random_model(), np.random.default_rng(2)
    adapters = {
        name: LowRank(0.3 * rng.normal(size=(2, 16)), 0.3 * rng.normal(size=(16, 2)))
        for name in ("query", "key", "value")
    }
    adapted = replace(model, layers=tuple(replace(x, adapters=adapters) for x in model.layers))
    merged = model.mapped(np.copy)
    for layer in merged.layers:
        for name, (down, up) in adapters.items():
            getattr(layer, name).weight[:] += up @ down
    compare(adapted, layout, twin_model=merged)


@pytest.mark.parametrize(
    ("layout", "layers", "squarings"), [(Layout(4, 1, 4, 4), 4, 4), (Layout(2, 64, 1), 2, 11)]
)
def test_deep_models_work_by_bootstrapping(layout, layers, squarings):
    model = random_model(4, 1, 4, 6, layers, squarings=squarings)
    parameters = InsecureParameters.bootstrapped(log_degree=8, digits=3)
    assert compare(model, layout, parameters).bootstraps > 0
