"""Adapters of format version 1 must keep their meaning: these numbers never change."""

import hashlib

import numpy as np
import pytest
import torch

from reticent.encrypted.packing.layout import Layout
from reticent.encrypted.training.packed.machine import DryTraining
from reticent.encrypted.training.quotes import training_parameters
from reticent.encrypted.training.trainer import Programs
from reticent.encrypted.training.twin import TwinRun
from tests.encrypted.training.cases import course_of, texts_for


@pytest.mark.parametrize(
    ("layers", "places", "output"),
    [("last", "50417708952e", 0.322729), ("all", "3cff6d747ac8", 0.287453)],
)
def test_each_slot_holds_the_same_weight_with_the_same_effect(layers, places, output):
    course, parameters = course_of(tokens=8, outputs=2, layers=layers), training_parameters()
    twin = TwinRun(course, torch.float64)
    numbers = np.arange(1, len(twin.stored) + 1)
    named = {w: numbers[p].reshape(w.detail.initial.shape) for w, p in twin.plain.places.items()}
    store = Programs(course, Layout(8, 4, 4), parameters).operations(DryTraining(parameters)).store
    slots = np.concatenate(store.slots(named)).astype("<i8")
    twin.stored = torch.tensor(np.sin(numbers)) / 2
    found = twin.predict(*map(torch.tensor, texts_for(course, 1)[:2]))[0][0, 1]
    assert (hashlib.sha256(slots.tobytes()).hexdigest()[:12], float(found)) == (
        places,
        pytest.approx(output, abs=1e-6),
    )
