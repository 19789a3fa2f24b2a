"""The worst and the mean error of each polynomial over its range, in plaintext.

python -m benchmarks.training.polynomials
"""

import numpy as np
import torch

from reticent.encrypted.model.ranges import KERNEL_REACH
from reticent.encrypted.training.graph import functions, nodes
from reticent.encrypted.training.graph.optimiser import EPSILON, REACH
from reticent.encrypted.training.plain import Plain

POINTS = 100_001


def evaluated(build, *inputs):
    given = [nodes.given(nodes.Shape(True)) for _ in inputs]
    known = {node: a[..., None, None] for node, a in zip(given, inputs, strict=True)}
    return Plain([], torch.float64).run([build(*given)], known)[0][..., 0, 0]


def grid(low, high):
    return torch.linspace(low, high, POINTS, dtype=torch.float64)[:, None]


def errors():
    for k in (4, 5, 6):
        z = grid(0, KERNEL_REACH)
        found = evaluated(lambda z, k=k: functions.kernel(z, k), z)
        yield f"exp, k = {k}, on [{-KERNEL_REACH * 2**k:g}, 0]", found - (-z * 2**k).exp()
    for name, fit, exact in (
        ("ReLU", functions.RELU, torch.relu),
        ("tanh", functions.TANH, torch.tanh),
    ):
        x = grid(fit.low, fit.high)
        yield f"{name} on [{fit.low}, {fit.high}]", fit.plain(x) - exact(x)
    for name, interval in (
        ("LayerNorm", (*functions.VARIANCES, 0)),
        ("AdamW-HE", (0, REACH, EPSILON)),
    ):
        x = grid(*interval[:2])
        found = evaluated(lambda x, interval=interval: functions.inverse_sqrt(x, *interval), x)
        yield (
            f"1/√x of {name} on {list(interval[:2])}, relative",
            found * (x + interval[2]).sqrt() - 1,
        )
    rng, reach = np.random.default_rng(0), functions.SCORE_REACH
    x = rng.uniform(-reach, reach, (2000, 1)) + rng.uniform(0, 12, (2000, 1)) * rng.normal(
        size=(2000, 128)
    )
    x = torch.tensor(x.clip(-reach, reach))
    found = evaluated(
        lambda x, mask: functions.softmax(x, mask, nodes.over_tokens, 128), x, x * 0 + 1
    )
    yield f"softmax of 128 random scores within ±{reach:g}", found - x.softmax(1)


if __name__ == "__main__":
    for name, error in errors():
        print(f"| {name} | {error.abs().max():.1e} | {error.abs().mean():.1e} |")
