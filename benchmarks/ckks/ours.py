"""Time reticent's engine at ring 2^16 and 128 bits. It prints a line of JSON per operation."""

import argparse
import math

import numpy as np
from timing import DIGITS, LEVELS, MATRIX, MATRIX_LEVELS, report

from reticent import ckks
from reticent.ckks.secret import SecretKey

rng = np.random.default_rng()


def worst_bits(found, expected):
    return round(-math.log2(np.abs(found - expected).max()), 1)


def measure(name, evaluator, work, repeats, threads, **facts):
    """Once for each number of threads, in one process, and waiting for a GPU to finish."""

    def finished():
        work()
        evaluator.ring.empty(range(1), 1).on_host()

    for evaluator.ring.backend.threads in threads:
        report(name, finished, repeats, threads=evaluator.ring.backend.threads, **facts)


def switching(device, threads):
    parameters = ckks.Parameters.levelled(LEVELS, digits=DIGITS)
    secret, (x, y) = SecretKey(parameters), rng.uniform(-1, 1, (2, parameters.slots))
    needs = ckks.KeyNeeds.of(parameters, multiplication=True, rotations=[1])
    evaluator = ckks.Evaluator(secret.evaluation_keys(needs), device)
    a, b = (secret.encrypt(values).to(device) for values in (x, y))
    for name, work, expected in (
        ("multiply", lambda: evaluator.multiply(a, b), x * y),
        ("rotate", lambda: evaluator.rotate(a, 1), np.roll(x, -1)),
    ):
        bits = worst_bits(secret.decrypt(work()), expected)
        measure(name, evaluator, work, 15, threads, bits=bits)


def matrix(device, threads):
    parameters = ckks.Parameters.levelled(MATRIX_LEVELS)
    secret, x = SecretKey(parameters), rng.uniform(-1, 1, (MATRIX, parameters.slots))
    evaluator = ckks.Evaluator(secret.evaluation_keys(ckks.KeyNeeds.of(parameters)), device)
    inputs = [secret.encrypt(row).to(device) for row in x]
    weights = rng.uniform(-1, 1, (MATRIX, MATRIX))

    def work():
        return ckks.matrix_product(evaluator, weights, inputs)

    bits = worst_bits(secret.decrypt(work()[-1]), weights[-1] @ x)
    measure("matrix", evaluator, work, 3, threads, bits=bits)


def bootstrap(device, threads, slots=None):
    parameters = ckks.Parameters.bootstrapped(10)
    secret, needs = SecretKey(parameters), ckks.bootstrap_keys(parameters, slots)
    evaluator = ckks.Evaluator(secret.evaluation_keys(needs), device)
    bootstrapper = ckks.Bootstrapper(evaluator, slots)
    n = bootstrapper.slots
    u, v = rng.uniform(-1, 1, (2, n))
    for kind, refresh, inputs in (
        ("real", bootstrapper.refresh_real, [u, np.ones(n), -np.ones(n), np.sign(u), np.zeros(n)]),
        ("complex", bootstrapper.refresh, [u + 1j * v, np.full(n, 1 + 1j)]),
    ):
        fresh = [secret.encrypt(x, level=ckks.BOOTSTRAP_LEVEL).to(device) for x in inputs]
        results = [refresh(a) for a in fresh]
        facts = {
            "bits": min(map(worst_bits, map(secret.decrypt, results), inputs)),
            "levels left": results[0].level - ckks.BOOTSTRAP_LEVEL,
            "keys GiB": round(needs.memory_bytes / 2**30, 1),
        }
        name = f"bootstrap {kind}" + (f", {slots} slots" if slots else "")
        measure(name, evaluator, lambda f=refresh, a=fresh[0]: f(a), 3, threads, **facts)


def few_slots(device, threads):
    for slots in (32, 1024):
        bootstrap(device, threads, slots)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (switching, matrix, bootstrap, few_slots)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=tasks)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    arguments = parser.parse_args()
    for task in arguments.tasks:
        tasks[task](arguments.device, arguments.threads)
