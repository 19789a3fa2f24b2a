"""A server of two processes."""

import shutil

import pytest

from reticent import encrypted
from reticent.encrypted.server.runs import Run
from tests.encrypted.serving import in_thread, until
from tests.encrypted.training.conftest import SHORT
from tests.encrypted.training.ranked import two_ranks
from tests.encrypted.training.test_runs import ROWS, TEXTS, scores

SETTINGS = SHORT | {"steps": 2}


def test_two_ranks_give_the_bits_of_one_and_a_lost_rank_loses_nothing(
    converted, keys, state, token, tmp_path
):
    with two_ranks(converted, state, tmp_path) as ((first, second), url):
        client = encrypted.Client(converted, keys, server=url, token=token)
        client.train(ROWS, "shared", wait=False, **SETTINGS)
        (run,) = state.glob("clients/ada/runs/*")
        uploads = shutil.copytree(
            run / "data", tmp_path / "uploads", ignore=shutil.ignore_patterns("[!g]*")
        )
        assert Run.open(run).record.quote.shards == 2
        losses = client.train(ROWS, "shared", **SETTINGS).losses
        together = client.predict(TEXTS, adapter="shared", truncate=True)
        assert "The keys are on" in (tmp_path / "1").read_text()

        client.train(ROWS, "cut", wait=False, **SETTINGS)
        (cut,) = set(state.glob("clients/ada/runs/*")) - {run}
        until((cut / "data/step-0").exists)
        second.kill()
        assert first.wait(60) != 0
        assert "process of rank 1 was lost" in (tmp_path / "0").read_text()
    assert not (cut / "adapter").exists()

    shared = (run / "adapter").read_bytes()
    (run / "adapter").unlink()
    (state / f"clients/ada/jobs/{run.name}.json").unlink()
    shutil.copytree(uploads, run / "data")
    with in_thread(converted, state) as url:
        client = encrypted.Client(converted, keys, server=url, token=token)
        assert client.train(ROWS, "cut", **SETTINGS).losses == pytest.approx(losses, abs=0.002)
        client.train(ROWS, "shared", **SETTINGS)
        alone = client.predict(TEXTS, adapter="shared", truncate=True)
    assert (run / "adapter").read_bytes() == shared
    assert scores(together) == pytest.approx(scores(alone), abs=0.002)
