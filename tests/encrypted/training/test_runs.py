"""Training through the server, on a small ring, with bootstrapping."""

import shutil
from collections import namedtuple

import pytest

from reticent import InputError, encrypted
from reticent.encrypted.client.training import Tuition
from reticent.encrypted.server import training as server_training
from reticent.encrypted.server import worker
from reticent.encrypted.training import quotes
from reticent.encrypted.training.packed.frozen import Frozen
from tests.encrypted.serving import in_process, in_thread, until
from tests.encrypted.tiny import altered, reviews, with_traps
from tests.encrypted.training.conftest import SHORT

ROWS, TEXTS = reviews(14), reviews(11, seed=1)


def scores(predictions):
    return [p.score if p.label == "delighted" else 1 - p.score for p in predictions]


def counted(monkeypatch, kind, name):
    calls, original = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


@pytest.fixture
def _grouped(monkeypatch):
    """On so small a ring, the quote would never choose groups."""
    monkeypatch.setattr(quotes, "_groups", lambda programs: [2 if programs.course.frozen else 1])


@pytest.mark.usefixtures("_grouped")
@pytest.mark.parametrize("layers", ["last", "all"])
def test_an_adapter_trains_and_predicts_as_its_twin_does(
    client, converted, keys, state, layers, monkeypatch
):
    frozen, settings = counted(monkeypatch, Frozen, "run"), SHORT | {"layers": layers}
    around = counted(monkeypatch, server_training.Training, "_around")
    adapter = client.train(ROWS, "moods", **settings)
    twin = encrypted.simulate_training(converted, ROWS, keys=keys, adapter="moods", **settings)
    assert (adapter.state, adapter.step) == ("done", 3)
    assert adapter.losses == pytest.approx(twin.losses, abs=0.003)
    (run,) = state.glob("clients/ada/runs/*")
    assert not (run / "data").exists()
    # Dry runs apart, the frozen layer ran once, though the first batch served twice.
    assert sum("Ckks" in type(call[1].machine).__name__ for call in frozen) == (layers == "last")

    timelines, pulses = counted(monkeypatch, server_training, "prediction_timeline"), len(around)
    found = client.predict(TEXTS, adapter="moods", truncate=True)
    shares = quotes.prediction_timeline(*timelines[0])
    assert len(timelines) * len(shares) == len(around) - pulses  # the progress follows the work
    assert shares == sorted(shares)
    assert 0.9 < shares[-1] <= 1
    expected = encrypted.simulate(converted, TEXTS, keys=keys, adapter="moods", truncate=True)
    assert max(scores(expected)) - min(scores(expected)) > 0.05
    assert scores(found) == pytest.approx(scores(expected), abs=0.003)

    stored = b"".join(path.read_bytes() for path in state.rglob("*") if path.is_file())
    secret = (keys / "training/secret.key").read_bytes()[-500:-100]
    assert not any(word in stored for word in (b"moods", b"delighted", b"splendid", secret))


@pytest.mark.parametrize("layers", ["last", "all"])
def test_a_row_that_overflows_leaves_the_others_their_labels(
    converted, state, token, layers, tmp_path
):
    trapped = altered(converted, tmp_path / "trapped", with_traps)
    keys, texts = (
        encrypted.keygen(trapped, tmp_path / "keys", train=True),
        [*TEXTS[:3], {"text": "wildquery"}],
    )
    settings = SHORT | {"steps": 1, "layers": layers}
    with in_thread(trapped, state) as url:
        client = encrypted.Client(trapped, keys, server=url, token=token)
        client.train(ROWS, "moods", **settings)
        *found, wild = client.predict(texts, adapter="moods", truncate=True)
    encrypted.simulate_training(trapped, ROWS, keys=keys, adapter="moods", **settings)
    *expected, same = encrypted.simulate(trapped, texts, keys=keys, adapter="moods", truncate=True)
    assert wild == same == encrypted.Prediction(4, out_of_range="the attention of layer 1")
    assert scores(found) == pytest.approx(scores(expected), abs=0.003)


def test_a_killed_server_resumes_with_the_same_bits(converted, keys, state, token, tmp_path):
    log, settings = tmp_path / "log", SHORT | {"steps": 4, "layers": "none"}
    with in_process(converted, state, keys, log) as (process, facts):
        client = encrypted.Client(converted, keys, server=facts["url"], token=token)
        assert client.train(ROWS, "moods", wait=False, **settings).state in ("queued", "running")
        (run,) = state.glob("clients/ada/runs/*")
        uploads = shutil.copytree(
            run / "data", tmp_path / "uploads", ignore=shutil.ignore_patterns("[!g]*")
        )
        until((run / "data/step-1").exists)
        process.kill()
    assert "torch" not in facts["modules"]
    assert not (run / "adapter").exists()

    adapters = []
    for _ in ("resumed", "from the start"):
        with in_thread(converted, state) as url:
            client = encrypted.Client(converted, keys, server=url, token=token)
            assert list(client.train(ROWS, "moods", **settings).losses) == [1, 2, 3, 4]
        adapters.append((run / "adapter").read_bytes())
        for path in run / "adapter", *state.glob("clients/ada/jobs/*"):
            path.unlink()
        shutil.copytree(uploads, run / "data")
    assert adapters[0] == adapters[1]


def test_a_run_that_leaves_its_range_is_refused_and_replaces_nothing(
    client, converted, keys, url, token, state, tmp_path, monkeypatch
):
    settings = SHORT | {"steps": 1, "layers": "none"}
    client.train(ROWS, "moods", **settings)
    good = list(state.glob("clients/ada/runs/*"))
    with pytest.raises(InputError, match="nothing is overwritten"):
        client.train(ROWS, "moods", **settings | {"seed": 1})

    wild = SHORT | {"rate": 10, "steps": 4, "replace": True}
    with pytest.raises(InputError, match=r"Simulated: In step \d, .* lower --rate"):
        client.train(ROWS, "moods", **wild)
    fetched = encrypted.fetch(url, tmp_path / "fetched", token=token).folder  # it can't simulate
    with pytest.raises(
        InputError, match=r"moods is refused. In step \d, .* lower --rate, such as 5"
    ):
        encrypted.Client(fetched, keys, server=url, token=token).train(ROWS, "moods", **wild)
    assert [a.state for a in client.adapters()] == ["refused", "done"]
    assert list(state.glob("clients/ada/runs/*")) == good
    assert client.predict(TEXTS[:1], adapter="moods", truncate=True)[0].label

    # The new adapter is first found good, and the old one removed, by a later command.
    settings |= {"seed": 1, "replace": True}
    with monkeypatch.context() as patch:
        patch.setattr(Tuition, "follow", lambda *_: None)
        client.train(ROWS, "moods", **settings)
    until(lambda: len(list(state.glob("clients/ada/runs/*/adapter"))) == 2)
    assert client.train(ROWS, "moods", **settings).state == "done"
    assert [a.state for a in client.adapters()] == ["done"]
    assert not good[0].exists()


@pytest.mark.usefixtures("_grouped")
def test_a_run_makes_way_for_other_jobs_and_can_be_deleted(
    client, converted, keys, url, state, monkeypatch
):
    monkeypatch.setattr(worker, "_TURN_SECONDS", 0)
    settings = SHORT | {"layers": "none"}
    client.train(ROWS, "long", wait=False, **settings | {"steps": 10_000, "rate": 1e-4})
    assert client.train(ROWS, "short", **settings | {"steps": 2}).state == "done"
    short, long = client.adapters()
    assert 0 < long.step < long.steps
    assert long.disk > 3 * short.disk > 0
    with pytest.raises(InputError, match=r"It has done \d+ of 10000 steps"):
        client.predict(TEXTS, adapter="long")

    other = encrypted.issue_token(state, "bob")
    assert not encrypted.Client(converted, keys, server=url, token=other).adapters()
    client.delete("long")
    client.delete("short")
    assert not client.adapters()
    assert not list(state.glob("clients/ada/runs/*"))
    with pytest.raises(InputError, match="no adapter named short"):
        client.delete("short")


def test_an_interrupted_upload_goes_on_and_a_corrupt_one_is_sent_again(client, state, monkeypatch):
    settings, original = SHORT | {"layers": "none", "steps": 2}, Tuition._upload

    def cut(self, status, lesson, number):
        if number:
            raise KeyboardInterrupt
        original(self, status, lesson, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Tuition, "_upload", cut)
        client.train(ROWS, "moods", **settings)
    assert [a.state for a in client.adapters()] == ["waiting"]
    (group,) = state.glob("clients/ada/runs/*/data/*")
    group.write_bytes(group.read_bytes()[:-100])
    uploads = counted(monkeypatch, Tuition, "_upload")
    with pytest.raises(InputError, match="could not go on: The file is truncated"):
        client.train(ROWS, "moods", **settings)
    assert client.train(ROWS, "moods", **settings).state == "done"
    assert [call[3] for call in uploads] == [1, 0]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([row | {"label": "same"} for row in ROWS], {}, "holds 1 distinct labels"),
        ([*ROWS, {"text": "banta", "label": ""}], {}, "row 15: the column 'label' is empty"),
        ([{"text": row["text"]} for row in ROWS], {}, "a column is missing"),
        (ROWS[:7], {}, "7 examples, fewer than a batch of 8. Give more, or pass --batch 4"),
        (ROWS, {"batch": 6, "rate": None}, "--batch: .* power of two.$"),
        (ROWS, {"rate": float("nan")}, "--rate"),
        (ROWS, {"truncate": False}, "pass --truncate"),
    ],
)
def test_bad_examples_and_settings_are_refused_without_a_server(
    converted, keys, rows, settings, message
):
    with pytest.raises(InputError, match=message):
        encrypted.Client(converted, keys, server="nowhere").train(rows, "moods", **SHORT | settings)


def test_keys_that_cannot_bootstrap_are_refused(converted, tmp_path):
    client = encrypted.Client(
        converted, encrypted.keygen(converted, tmp_path / "plain"), server="nowhere"
    )
    with pytest.raises(InputError, match="keygen --train"):
        client.train(ROWS, "moods", **SHORT)
    with pytest.raises(InputError, match="keygen --train"):
        client.predict(TEXTS, adapter="moods")


@pytest.mark.parametrize("scarce", ["disk", "memory"])
def test_a_small_server_refuses_before_the_upload(
    converted, keys, state, token, scarce, monkeypatch
):
    if scarce == "disk":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**6))
    with in_thread(converted, state, memory=0.03 if scarce == "memory" else None) as url:
        client = encrypted.Client(converted, keys, server=url, token=token)
        with pytest.raises(InputError, match=f"needs .* {scarce}"):
            client.train(ROWS, "moods", **SHORT)
        assert not client.adapters()
    assert not list(state.glob("clients/ada/*/*"))
