"""What users store must open in every later release, and mean the same. Never remake these files.

They are on an insecure ring of degree 64. The state holds the finished adapter `moods`, and the
run `halfway` after one of its two steps. A prediction of TEXTS was interrupted: the journal has
the labels of its first batch, and the server the result of its second.
"""

import shutil
from pathlib import Path

import pytest

from reticent.encrypted import Client, Converted, simulate
from reticent.encrypted.client.keys import Keys
from reticent.encrypted.training import quotes
from tests.encrypted.serving import Listener, in_thread

TOKEN = "e78abad26914d5cb9b1bb8e814b7846636acc38eae8e0ead6a83a7269b593dfc"
ROWS = [
    {"text": "superb banta", "label": "Good"},
    {"text": "dismal kelko", "label": "Bad"},
    {"text": "splendid", "label": "Good"},
    {"text": "dreadful dismal", "label": "Bad"},
]
TEXTS = ["superb", "dismal banta"]
PLAIN, ADAPTED = ("appalled", [0.883, 0.865]), ("Good", [0.678, 0.659])


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(quotes, "_LOG_DEGREE", 6)
    stored = Path(__file__).parent / "insecure-version-1"
    # Not with their times, after which the journal would expire.
    home = shutil.copytree(stored, tmp_path / "home", copy_function=shutil.copyfile)
    keys = Keys(home / "keys", Converted(home / "model"))
    (uploaded := home / "state/clients/ada/keys").mkdir()  # the server stores the very same bytes
    shutil.copyfile(home / "keys/training/evaluation.keys", uploaded / keys.training.key_id.hex())
    return home


def assert_like(found, label, scores):
    assert {p.label for p in found} == {label}
    assert [p.score for p in found] == pytest.approx(scores, abs=0.0011)


def test_the_model_and_a_simulated_adapter(home):
    assert_like(simulate(home / "model", TEXTS), *PLAIN)
    assert_like(simulate(home / "model", TEXTS, keys=home / "keys", adapter="moods"), *ADAPTED)


def test_the_keys_the_journal_and_the_servers_state(home):
    with in_thread(home / "model", home / "state") as url:
        progress = Listener()
        client = Client(home / "model", home / "keys", server=url, token=TOKEN, progress=progress)
        assert_like(client.predict(TEXTS), *PLAIN)
        for name in "halfway", "moods":
            adapter = client.train(ROWS, name, steps=2, batch=2, rank=1, rate=0.1)
            assert adapter.losses == pytest.approx({1: 1.0, 2: 2.197}, abs=0.0011)
        assert not any(stage.startswith("Encrypting") for stage in progress.heard)
        for name in "halfway", "moods":
            assert_like(client.predict(TEXTS, adapter=name), *ADAPTED)
        assert_like(client.predict(TEXTS), *PLAIN)  # anew, so with the evaluation keys
