"""Crowds, kills and full disks: nothing is lost, mixed up or left half written."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest

from reticent import InputError
from reticent.encrypted import Client, Converted, convert, issue_token, keygen
from reticent.encrypted.conversion import convert as converting
from reticent.encrypted.server import guards
from reticent.encrypted.server.state import State
from tests.encrypted.client.test_predict import TEXTS, assert_like_the_twin, batches
from tests.encrypted.faults import drafts, files_up_to, full_disk, killed, use_insecure_local_server
from tests.encrypted.serving import Listener, in_process, until
from tests.encrypted.tiny import MAX_TOKENS, reviews


@pytest.fixture
def keys(keys, tmp_path):
    return shutil.copytree(keys, tmp_path / "keys")


def unfinished(state):
    return sum(len(account.unfinished()) for account in State(state).accounts())


def test_eight_clients_get_their_own_answers_from_a_server_that_is_killed(
    converted, state, tmp_path
):
    connected = threading.Barrier(8, timeout=120)

    class Together(Listener):
        def note(self, message):
            connected.wait()

    def predict(number):
        keys = keygen(converted, tmp_path / f"keys-{number}")
        client = Client(converted, keys, server=url, token=tokens[number], progress=Together())
        return client.predict(TEXTS[2 * number : 2 * number + 2])

    tokens = [issue_token(state, f"client-{number}") for number in range(8)]
    arguments = converted, state, tmp_path, tmp_path / "log"
    with ExitStack() as servers, ThreadPoolExecutor(8) as pool:
        process, facts = servers.enter_context(in_process(*arguments))
        url = facts["url"]
        answers = pool.map(predict, range(8))
        until(lambda: unfinished(state) >= 3)
        process.kill()
        process.wait()
        assert unfinished(state)
        servers.enter_context(in_process(*arguments, httpx.URL(url).port))
        answers = list(answers)
    assert len({tuple(found) for found in answers}) == 8  # so a mix-up would show
    for number, found in enumerate(answers):
        assert_like_the_twin(found, converted, TEXTS[2 * number : 2 * number + 2])
    assert not [*state.glob("clients/*/jobs/*"), *tmp_path.glob("*/journal/*"), *drafts(tmp_path)]


def test_commands_with_one_token_wait_for_each_other(predict, converted, monkeypatch):
    monkeypatch.setattr(guards, "MAX_JOBS", 1)
    listeners = [Listener() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda n: predict([TEXTS[n]], progress=listeners[n]), range(4)))
    assert any("your other jobs" in stage for heard in listeners for stage in heard.heard)
    for text, found in zip(TEXTS, answers, strict=False):
        assert_like_the_twin(found, converted, [text])


def test_a_killed_conversion_keeps_its_distillation(bert, converted, tmp_path, monkeypatch):
    rows, out = reviews(2000), tmp_path / "model"
    settings = {"train": rows, "max_tokens": MAX_TOKENS, "steps": 40, "work": tmp_path / "work"}
    killed("Fine-tuning", 5, "convert", bert, rows, out=out, **settings)
    assert not out.exists()
    monkeypatch.setattr(converting, "distil", None)
    uninterrupted = Converted(converted.with_name("a"))
    assert convert(bert, rows, out=out, **settings).fingerprint == uninterrupted.fingerprint
    assert not drafts(tmp_path)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(row["text"].encode() in stored for row in rows[:100])


def test_a_killed_keygen_leaves_no_secret_key_behind_for_good(converted, tmp_path):
    home = tmp_path / "home"
    killed("Making keys", 3, "keygen", converted, home / "own")
    (abandoned,) = home.rglob("secret.key")
    assert abandoned.parent.stat().st_mode & 0o077 == 0
    assert not (home / "own").exists()
    keygen(converted, home / "own")
    assert list(home.iterdir()) == [home / "own"]


def test_a_killed_prediction_takes_its_server_along_and_keeps_its_batches(
    converted, keys, tmp_path, monkeypatch
):
    texts, out, state = TEXTS[:33], tmp_path / "labels.csv", tmp_path / "keys.server"
    killed("Classifying row 33", 1, "predict", texts, client=(converted, keys), out=out)
    assert not out.exists()
    use_insecure_local_server(monkeypatch)
    found = Client(converted, keys, progress=(again := Listener())).predict(texts, out=out)
    assert_like_the_twin(found, converted, texts)
    assert batches(again) <= 1
    assert not [*state.glob("clients/*/jobs/*"), *keys.glob("journal/*"), *drafts(tmp_path)]


def test_a_local_server_that_dies_is_named_and_its_job_holds_up_no_other(
    converted, keys, tmp_path, monkeypatch
):
    def kill():
        (server,) = set(psutil.Process().children()) - others
        server.kill()

    use_insecure_local_server(monkeypatch)
    others = set(psutil.Process().children())
    with pytest.raises(ConnectionError, match="local server died"):
        Client(converted, keys, progress=Listener(kill)).predict(TEXTS[:30])
    assert unfinished(tmp_path / "keys.server") == 1
    Client(converted, keys, progress=(progress := Listener())).predict(TEXTS[:1])
    assert not any(stage.startswith("Waiting") for stage in progress.heard)
    assert not list(tmp_path.glob("keys.server/clients/local/jobs/*"))


@pytest.mark.parametrize(("side", "files"), [("client", 3), ("server", 6)])
def test_a_disk_that_fills_at_any_point_of_a_prediction(
    converted, keys, url, token, state, tmp_path, side, files
):
    client, out = Client(converted, keys, server=url, token=token), tmp_path / "labels.csv"
    for after in range(files):
        for path in *state.glob("clients/ada/keys/*"), *keys.glob("journal/*"):
            path.unlink()  # so that each round writes the same files
        failure = OSError if side == "client" else InputError
        with full_disk(side, after), pytest.raises(failure, match="No space left on device"):
            client.predict(TEXTS[:1], out=out)
        assert not [*drafts(tmp_path), *state.glob("clients/ada/jobs/*"), *tmp_path.glob("*.csv")]
    client = Client(converted, keys, server=url, token=token, progress=(again := Listener()))
    assert_like_the_twin(client.predict(TEXTS[:1], out=out), converted, TEXTS[:1])
    assert batches(again) == (side == "server")  # a client that had its labels still has them


def test_writes_that_the_system_cuts_short(converted, predict, tmp_path):
    predict(TEXTS[:1])
    for call in lambda: keygen(converted, tmp_path / "new"), lambda: predict(TEXTS[:1]):
        with pytest.raises(OSError, match="File too large"), files_up_to(20_000):
            call()
        assert not drafts(tmp_path)
        assert call()


def test_a_full_disk_spoils_neither_a_new_state_nor_a_token(tmp_path):
    state = tmp_path / "new"
    with full_disk("client", 0), pytest.raises(OSError, match="No space"):
        issue_token(state, "ada")
    (state / ".of-a-killed-server.partial").touch()
    token = issue_token(state, "ada")
    with full_disk("client", 0), pytest.raises(OSError, match="No space"):
        issue_token(state, "ada", replace=True)
    assert State(state).authenticate(token)


def test_abandoned_labels_and_drafts_expire(predict, keys):
    (keys / "journal").mkdir(exist_ok=True)
    ages = {"old.json": 31 * 86400, "recent.json": 86400, ".old.partial": 3600, ".new.partial": 0}
    for name, age in ages.items():
        (path := keys / "journal" / name).touch()
        os.utime(path, (path.stat().st_mtime - age,) * 2)
    predict(TEXTS[:1])
    assert {path.name for path in keys.glob("journal/*")} == {"recent.json", ".new.partial"}
