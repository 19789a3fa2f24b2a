"""Training that is killed, runs out of disk, or is searched for its examples."""

import json
import logging

import pytest
from typer.testing import CliRunner

from reticent import InputError, encrypted
from reticent.cli.main import app
from reticent.encrypted.client.training import Tuition
from tests.encrypted.faults import drafts, full_disk, killed, use_insecure_local_server
from tests.encrypted.serving import Listener, recording
from tests.encrypted.training.conftest import SHORT
from tests.encrypted.training.test_runs import ROWS

SETTINGS = SHORT | {"layers": "none", "steps": 2}


def twins_losses(converted, settings):
    return pytest.approx(encrypted.simulate_training(converted, ROWS, **settings).losses, abs=0.003)


def test_a_killed_run_takes_its_server_along_and_goes_on_from_its_checkpoint(
    converted, keys, tmp_path, monkeypatch
):
    settings = SETTINGS | {"steps": 12, "rate": 0.02}
    killed("Step 1:", 1, "train", ROWS, "moods", client=(converted, keys), **settings)
    assert list(tmp_path.glob("keys.server/clients/local/runs/*/data/step-[1-9]*"))
    use_insecure_local_server(monkeypatch)
    client = encrypted.Client(converted, keys, progress=(again := Listener()))
    assert client.train(ROWS, "moods", **settings).losses == twins_losses(converted, settings)
    assert not any("ploading" in stage for stage in again.heard)
    assert not [*drafts(tmp_path), *tmp_path.glob("keys.server/clients/local/runs/*/data")]


def test_a_run_outlasts_full_disks_on_both_sides(client, converted, tmp_path):
    # The client's record; the server's record, keys and uploads; a checkpoint; the loss curve.
    for side, after in ("client", 0), ("server", 0), ("server", 3), ("server", 5), ("client", 0):
        failure = OSError if side == "client" else InputError
        with full_disk(side, after), pytest.raises(failure, match="No space left on device"):
            client.train(ROWS, "moods", **SETTINGS)
        assert not drafts(tmp_path / "keys")
    assert client.train(ROWS, "moods", **SETTINGS).losses == twins_losses(converted, SETTINGS)
    assert not drafts(tmp_path)
    assert len(list(tmp_path.glob("state/clients/ada/runs/*"))) == 1


def test_a_run_that_is_not_in_the_queue_does_not_pass_for_one_that_is(client, monkeypatch):
    monkeypatch.setattr(Tuition, "start", lambda *_: None)
    with pytest.raises(InputError, match="dropped the run"):
        client.train(ROWS, "moods", **SETTINGS)


def test_planted_text_and_labels_are_found_nowhere_else(
    converted, keys, url, token, tmp_path, tmp_path_factory, caplog, monkeypatch
):
    text, label, inputs = "Quenby0451", "Zygomycosis", tmp_path_factory.mktemp("inputs")
    rows = [{"text": f"{text} {r['text']}", "label": f"{label} {r['label']}"} for r in ROWS]
    monkeypatch.setenv("RETICENT_WORK", str(tmp_path / "work"))
    caplog.set_level(logging.DEBUG)
    said = []

    def run(command, rows, *options, status):
        (path := inputs / "rows.json").write_text(json.dumps(rows))
        words = ["encrypted", command, converted, path, "--keys", keys, "--adapter", "moods"]
        words += ["--server", relay, *options]
        if command == "train":
            words += ["--steps", 1, "--batch", 8, "--layers", "none"]
        result = CliRunner().invoke(app, list(map(str, words)), env={"RETICENT_TOKEN": token})
        assert result.exit_code == status, result.output
        said.append(result.output)

    with recording(url) as (relay, streams):
        run("train", rows, status=2)  # too long
        run("train", rows, "--task", "regression", status=2)
        run("train", [*rows, *rows, {"text": text, "label": label}], status=2)
        run("train", [{"text": [text], "label": label}], status=2)
        run("train", rows, "--truncate", "--simulate", status=0)
        run("train", rows, "--truncate", status=0)
        run("predict", rows[:1], "--out", tmp_path / "labels.csv", status=2)
        run("predict", rows[:1], "--out", tmp_path / "labels.csv", "--truncate", status=0)
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    places = {str(path.relative_to(tmp_path)): path.read_bytes() for path in files}
    places |= {"traffic": b"".join(streams), "said": "".join([*said, caplog.text]).encode()}

    def holding(needle):
        found = (place for place, content in places.items() if needle.encode() in content)
        return sorted(place.rpartition("/")[0] or place for place in found)

    assert holding(text) == holding(text.lower()) == holding(label.lower()) == []
    assert holding(label) == ["keys.simulated", "keys/adapters", "labels.csv"]
    for place, content in places.items():
        assert label.encode() not in content or (tmp_path / place).stat().st_mode & 0o077 == 0
