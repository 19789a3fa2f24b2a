"""A model too deep for one chain of levels, from conversion to labels."""

import pytest

from reticent.encrypted import Client, convert, keygen, simulate
from reticent.encrypted.packing import plan
from tests.ckks.insecure import InsecureParameters
from tests.encrypted.serving import in_thread
from tests.encrypted.tiny import reviews, tiny_bert


def test_the_server_bootstraps_and_agrees_with_the_twin(state, token, tmp_path, monkeypatch):
    ring = InsecureParameters.bootstrapped(log_degree=9, digits=3)
    monkeypatch.setattr(plan, "_smallest_parameters", lambda *_: ring)
    sizes = {"num_hidden_layers": 3, "hidden_size": 8, "initializer_range": 0.3}
    bert = tiny_bert(tmp_path / "bert", labels=["price"], **sizes)
    settings = {"max_tokens": 8, "truncate": True, "steps": 20, "min_agreement": -1}
    model = convert(bert, reviews(300), out=tmp_path / "model", **settings)
    assert all(batching.bootstraps for batching in model.manifest.plan.batchings)

    keys, texts = keygen(model.folder, tmp_path / "keys"), reviews(3, seed=1)
    with in_thread(model.folder, state) as url:
        found = Client(model.folder, keys, server=url, token=token).predict(texts, truncate=True)
    expected, spread = (
        [p.score for p in simulate(model.folder, texts, truncate=True)],
        model.task.spread,
    )
    assert max(expected) - min(expected) > 0.3 * spread
    assert [p.score for p in found] == pytest.approx(expected, abs=0.02 * spread)
