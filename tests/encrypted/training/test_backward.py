"""The graph in plaintext, against the circuit of inference, autograd and torch's AdamW."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from reticent.encrypted.model.circuit import forward
from reticent.encrypted.model.twin import Twin
from reticent.encrypted.model.weights import LowRank
from reticent.encrypted.training.graph import functions, nodes, optimiser
from reticent.encrypted.training.plain import Plain
from reticent.encrypted.training.twin import TwinRun
from tests.encrypted.training.cases import VARIANTS, course_of, stir, texts_for


def tensors_for(course, rows=2):
    return [torch.tensor(a) for a in texts_for(course, rows)]


@pytest.mark.parametrize(
    ("variant", "layers"),
    [*((name, "all") for name in VARIANTS), ("converted", "last"), ("converted", "none")],
)
def test_the_backward_pass_agrees_with_autograd(variant, layers):
    course = stir(course_of(variant, outputs=3, layers=layers))
    run, (x, mask, targets) = TwinRun(course, torch.float64), tensors_for(course)
    run.stored.requires_grad_()
    labels = dict(zip(course.targets, targets.T[..., None, None, None], strict=True))
    (loss, packed), _ = run.run([course.loss, course.gradient], x, mask, labels)
    (expected,) = torch.autograd.grad(loss.sum() / 2, run.stored)
    # Softmax and the norm take the slope of the function itself, not of its polynomial.
    tolerance = 1e-3 if variant in ("softmax", "paper") else 1e-9
    for weight, place in run.plain.places.items():
        found = packed[place] * weight.detail.gain / course.gradient.detail[weight]
        assert (found - expected[place]).norm() <= tolerance * (expected[place].norm() + 1e-2)
    assert expected.count_nonzero() == len(expected)


def test_the_network_is_the_circuit_of_inference():
    course = stir(course_of(outputs=2, shape={"width": 6, "inner": 10}))
    x, mask, _ = tensors_for(course)
    named = {
        w.detail.name: torch.tensor(w.detail.gain * w.detail.initial)
        for w in course.network.weights
    }
    model = replace(course.model, head=None).mapped(torch.tensor)

    def adapted(number, layer):
        def adapter(name):
            down, up = (
                torch.stack([named[f"layer {number}, {name} {side} {r}"] for r in range(2)])
                for side in ("down", "up")
            )
            gain = (
                1 if name == "value" else (2 * layer.head_width**0.5 * 2**layer.squarings) ** -0.5
            )
            return LowRank(down, up.T / gain)

        return replace(layer, adapters={name: adapter(name) for name in ("query", "key", "value")})

    model = replace(model, layers=tuple(adapted(*x) for x in enumerate(model.layers, 1)))
    state = forward(Twin(mask), model, x)[:, 0]
    expected = [
        state @ named[f"the head, weight {i}"] + named[f"the head, bias {i}"] for i in (0, 1)
    ]
    found, _ = TwinRun(course, torch.float64).predict(x, mask)
    torch.testing.assert_close(found, torch.column_stack(expected))


def test_the_optimiser_is_adamw_with_epsilon_under_the_root():
    course = course_of(steps=30, rate=0.02, decay=0.5)
    steps, plain = course.optimiser, Plain([], torch.float64)
    generator = torch.Generator().manual_seed(0)
    found = expected = torch.ones(50, dtype=torch.float64)
    moments, m, v = found.new_zeros(100), 0, 0
    for t in range(1, 31):
        g = torch.logspace(-3, 0, 50) * torch.randn(50, generator=generator).double()
        known = {
            steps.stored: found,
            steps.moments: moments,
            steps.gradient: optimiser.GRADIENT_GAIN * g,
        }
        named = optimiser.factors(course.recipe, t - 1)
        found, moments = plain.run([steps.new_stored, steps.new_moments], known, named)
        m, v, rate = 0.8 * m + 0.2 * g, 0.99 * v + 0.01 * g**2, course.recipe.rate_at(t - 1)
        step = m / (1 - 0.8**t) / ((v + 2.5e-4) / (1 - 0.99**t)).sqrt()
        expected = (1 - 0.5 * rate) * expected - rate * step
    assert (expected - 1).abs().min() > 0.01
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("tokens", [4, 128])
def test_softmax_needs_no_maximum(tokens):
    scores, mask = nodes.given(nodes.Shape(True)), nodes.given(nodes.Shape(True))
    soft = functions.softmax(scores, mask, nodes.over_tokens, tokens)
    rng, reach = np.random.default_rng(0), functions.SCORE_REACH
    x = rng.uniform(-reach, reach, (200, 1)) + rng.uniform(0, 20, (200, 1)) * rng.normal(
        size=(200, tokens)
    )
    x = torch.tensor(x.clip(-reach, reach))[..., None, None]
    real = torch.tensor(np.arange(tokens) < rng.integers(2, tokens + 1, (200, 1)))[..., None, None]
    (found,) = Plain([]).run([soft], {scores: x, mask: real.double()})
    torch.testing.assert_close(
        found, x.masked_fill(~real, -torch.inf).softmax(1), atol=1e-3, rtol=0
    )
