"""The first layer's bound, against every query and key written out."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from reticent.encrypted import convert
from reticent.encrypted.conversion import bounding
from reticent.encrypted.conversion.bounding import bounded
from reticent.encrypted.conversion.teacher import load_teacher
from reticent.encrypted.model.circuit import gather
from reticent.encrypted.model.embedding import Framed
from reticent.encrypted.model.ranges import KERNEL_REACH
from reticent.encrypted.model.twin import Twin
from tests.encrypted.tiny import MAX_TOKENS, VOCABULARY, random_model, reviews


def worst_argument(model, embedder):
    """The twin's witness for one long text of every token at every position in both segments."""
    ids = np.arange(len(VOCABULARY)).repeat(2)[:, None].repeat(MAX_TOKENS, 1)
    segments = np.arange(len(ids))[:, None].repeat(MAX_TOKENS, 1) % 2
    x = embedder.embed(Framed(ids, segments, np.ones(ids.shape, np.float32)))
    x = torch.from_numpy(x).flatten(0, 1)[None]
    gather(twin := Twin(torch.ones(x.shape[:2])), model.layers[0], x, x)
    return float(twin.witnesses[0])


@pytest.fixture(scope="module")
def embedder(bert):
    return load_teacher(bert, MAX_TOKENS).embedder


def reaching(argument, embedder):
    model = random_model().mapped(lambda a: torch.tensor(a).float())
    gain = (argument / worst_argument(model, embedder)) ** 0.5
    return model.mapped(lambda a: gain * a)


@pytest.mark.parametrize(("share", "squarings"), [(0.1, 4), (0.98, 4), (1.01, 5), (7.5, 7)])
def test_the_first_kernel_is_as_wide_as_the_worst_text_needs(embedder, share, squarings):
    model = bounded(reaching(share * KERNEL_REACH, embedder), embedder)
    assert [layer.squarings for layer in model.layers] == [squarings, 4]
    assert worst_argument(model, embedder) < KERNEL_REACH


def test_a_proof_that_would_take_too_long_widens_the_kernel_instead(embedder, monkeypatch):
    monkeypatch.setattr(bounding, "_MOST_PAIRS", 0)
    assert bounded(reaching(0.98 * KERNEL_REACH, embedder), embedder).layers[0].squarings == 5


def test_a_token_that_no_calibration_text_holds_is_covered(bert, tmp_path, monkeypatch):
    def distilled(teacher, shape, *_):
        model = random_model().mapped(lambda a: torch.tensor(a).float())
        model.layers[0].query.weight[:, :2] += torch.tensor([3, -3])  # what "wildquery" has
        return replace(model, head=None)

    monkeypatch.setattr("reticent.encrypted.conversion.convert._distilled", distilled)
    stored = convert(bert, reviews(200), out=tmp_path / "out", max_tokens=MAX_TOKENS)
    assert stored.manifest.squarings[0] > 4
    assert worst_argument(stored.model.mapped(torch.tensor), stored.embedder) < KERNEL_REACH
