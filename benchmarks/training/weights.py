"""Reading an encrypted adapter back, which the product never does."""

import numpy as np
import torch

from reticent.encrypted.training.packed.machine import DryTraining


def decrypted(secret, ciphertexts, programs, twin):
    """The stored weights, in the twin's order."""
    store = programs.operations(DryTraining(programs.parameters)).store
    numbers = np.arange(1, len(twin.stored) + 1)
    named = {w: numbers[p].reshape(w.detail.initial.shape) for w, p in twin.plain.places.items()}
    found = np.zeros(len(numbers) + 1)
    for places, a in zip(store.slots(named), ciphertexts, strict=True):
        found[places.astype(int)] = np.resize(secret.decrypt(a).real, len(places))
    return torch.tensor(found[1:], dtype=twin.stored.dtype)


def cosine(found, twin):
    """Between the two changes of the weights below the head."""
    below = torch.ones(len(found), dtype=torch.bool)
    for weight, place in twin.plain.places.items():
        below[place] = not weight.detail.name.startswith("the head")
    changes = ((a - twin.plain.initial)[below] for a in (found, twin.stored))
    return round(float(torch.cosine_similarity(*changes, dim=0)), 5)
