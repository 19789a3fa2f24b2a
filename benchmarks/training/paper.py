"""The paper's architecture with random weights: one encrypted inference and one step, by operator.

python -m benchmarks.training.paper [--width 768 --tokens 128 --rows 1] VARIANT...

A variant is lora-gaussian, lora-softmax, full-gaussian or full-softmax. All have true LayerNorm,
ReGLU and the tanh head, and as in the paper compute every token of every layer. Times are CPU
seconds, or on a GPU wall-clock seconds. With --plan nothing is encrypted, and they are estimates.
"""

import argparse
import json
import resource
import time
from collections import Counter
from contextlib import contextmanager

import numpy as np
import torch

from benchmarks.training.weights import cosine, decrypted
from reticent import ckks
from reticent.ckks.secret import SecretKey
from reticent.encrypted.model.weights import Affine, Layer, Transformer
from reticent.encrypted.packing.dry import Ghost
from reticent.encrypted.training.course import Course
from reticent.encrypted.training.graph.network import Variant
from reticent.encrypted.training.packed.machine import CkksTraining, DryTraining, training_keys
from reticent.encrypted.training.quotes import training_parameters
from reticent.encrypted.training.recipe import Recipe
from reticent.encrypted.training.trainer import Programs, Trainer, shard_layout
from reticent.encrypted.training.twin import TwinRun
from reticent.encrypted.training.upload import upload_slots

OPERATORS = {
    "PCMM": "linear",
    "CCMM": "matrix matrix_back outer",
    "attention": "scores distances mix mix_back by_key key_sums",
    "polynomials": "polynomial",
    "bootstraps": "bootstrap",
}


def random_model(width, layers, head_width, rng):
    def affine(outputs, inputs, size):
        return Affine(
            size * rng.normal(size=(outputs, inputs)) / inputs**0.5, 0.02 * rng.normal(size=outputs)
        )

    def layer():
        attention = (affine(width, width, size) for size in (0.5, 0.5, 0.5, 0.5))
        up, down = affine(4 * width, width, 1), affine(width, 2 * width, 0.5)
        return Layer(*attention, up, down, np.eye(width), head_width, 4)

    return Transformer(tuple(layer() for _ in range(layers)), affine(width, width, 1))


def course_of(name, given, rng):
    tuning, attention = name.split("-")
    variant = Variant(attention == "softmax", True, True, True, tuning == "full", every_token=True)
    model = random_model(given.width, given.layers, min(64, given.width // 2), rng)
    course = Course(
        model, given.tokens, 1, Recipe(layers="all", batch=given.rows, steps=1), variant
    )
    for node in course.network.weights:  # at zero, most gradients would be zero too
        if not node.detail.initial.any() and node.detail.base is None:
            initial = np.array(rng.normal(size=node.detail.initial.shape) / given.width**0.5)
            node.detail = node.detail._replace(initial=initial)
    return course


class Timer:
    def __init__(self, now):
        self.now, self.seconds, self.bootstraps = now, Counter(), 0

    @contextmanager
    def __call__(self, op):
        started = self.now()
        yield
        name = next((name for name, ops in OPERATORS.items() if op in ops.split()), "others")
        self.seconds[name] += self.now() - started
        self.bootstraps += op == "bootstrap"

    def taken(self):
        figures = {"seconds": self.seconds.total()} | dict(self.seconds.most_common())
        figures = {name: round(x, 2) for name, x in figures.items()} | {
            "bootstrapped": self.bootstraps
        }
        self.seconds, self.bootstraps = Counter(), 0
        return figures


def gpu_time():
    import cupy

    cupy.cuda.Device().synchronize()
    return time.perf_counter()


def measure(name, given, machine, encrypt, secret, timer):
    rng, parameters = np.random.default_rng(0), training_parameters()
    course = course_of(name, given, rng)
    programs = Programs(course, shard_layout(course, given.rows, parameters.slots), parameters)
    trainer, twin = Trainer(programs, machine, timer), TwinRun(course)
    x = rng.normal(size=(given.rows, given.tokens, given.width))
    texts = x, np.ones(x.shape[:2]), rng.choice([-1.0, 1.0], (given.rows, 1))
    plain = [torch.tensor(a, dtype=torch.float32) for a in texts]

    def upload():
        return iter([encrypt(a) for a in upload_slots(programs.layout, given.width, False, *texts)])

    def show(work, **checks):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 if secret else machine.peak
        figures = {"variant": name, "work": work} | timer.taken() | checks
        print(json.dumps(figures | {"GiB": round(peak / 2**30, 1)}), flush=True)

    state, size = trainer.start(encrypt(0)), trainer.operations.store.size
    if "inference" in given.work:
        *_, output = trainer.predict(state[:size], upload(), 1, 1)
        if secret:
            expected = twin.predict(*plain[:2])[0][:, 0].numpy()
            found = programs.layout.unpack(secret.decrypt(output))[:, 0, 0].real
            show(
                "inference",
                size=float(abs(expected).max()),
                error=float(abs(found - expected).max()),
            )
        else:
            show("inference, estimated")
    if "step" in given.work:
        (shard,) = trainer.prepare(upload(), 1, 1)
        state, _ = trainer.update(state, [trainer.gradient(state, shard)], 0)
        if secret:
            _, used = twin.step(*plain)
            found = decrypted(secret, state[:size], programs, twin)
            show("step", cosine=cosine(found, twin), range=round(float(used.max()), 2))
        else:
            show("step, estimated")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("variants", nargs="+")
    for name, default in ("--width", 128), ("--tokens", 32), ("--rows", 8), ("--layers", 2):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--work", default="inference,step")
    parser.add_argument("--plan", action="store_true")
    given, parameters = parser.parse_args(), training_parameters()
    if given.plan:
        dry = DryTraining(parameters)
        for name in given.variants:
            measure(
                name,
                given,
                dry,
                lambda _: Ghost(dry, parameters.top_level),
                None,
                Timer(lambda: dry.seconds),
            )
        return
    secret, device = SecretKey(parameters), ckks.best_device()
    machine = CkksTraining(
        ckks.Evaluator(secret.evaluation_keys(training_keys(parameters)), device)
    )
    machine.refresh([secret.encrypt(0)], 1)  # its tables are made on first use
    timer = Timer(gpu_time if device == "cuda" else time.process_time)
    print(json.dumps({"device": device} | vars(given)), flush=True)
    for name in given.variants:
        machine.forget()
        measure(name, given, machine, lambda a: secret.encrypt(a).to(device), secret, timer)


if __name__ == "__main__":
    main()
