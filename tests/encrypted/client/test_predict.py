"""Encrypted predictions through a real HTTP server, against the twin's."""

import csv
import io
import re
import shutil
import socket
from pathlib import Path

import pytest

from reticent import InputError
from reticent.ckks import RangeError, read_ciphertexts
from reticent.encrypted import Client, Converted, Prediction, fetch, issue_token, keygen, simulate
from reticent.encrypted.client.batch import Batch
from reticent.encrypted.client.keys import Keys
from reticent.encrypted.predictions import write_predictions
from tests.encrypted.serving import Listener, in_thread
from tests.encrypted.tiny import PLAIN, altered, reviews

TEXTS = [row["text"] for row in reviews(40, seed=1)]


def assert_like_the_twin(found, converted, texts, **settings):
    expected = simulate(converted, texts, **settings)
    assert [(p.row, p.label, p.out_of_range) for p in found] == [
        (p.row, p.label, p.out_of_range) for p in expected
    ]
    assert [p.score for p in found] == pytest.approx([p.score for p in expected], abs=0.0011)


def batches(progress):
    return progress.heard.count("Encrypting")


@pytest.mark.parametrize(("count", "sent"), [(1, 1), (5, 1), (33, 2)])
def test_any_number_of_rows_gets_the_labels_of_the_twin(predict, converted, keys, count, sent):
    progress = Listener()
    assert_like_the_twin(predict(TEXTS[:count], progress=progress), converted, TEXTS[:count])
    assert batches(progress) == sent
    assert re.match(rf"{count} rows? in {sent} batch", progress.heard[0])
    assert not list((keys / "journal").iterdir())


def test_long_repeated_empty_and_foreign_text(converted, keys, url, token):
    texts = [" ".join(PLAIN), "superb " * 50, "", "这部电影很好看", "Ужасный фильм 🙂", *TEXTS[:3]]
    found = Client(converted, keys, server=url, token=token).predict(texts, truncate=True)
    assert_like_the_twin(found, converted, texts, truncate=True)
    assert all(p.label for p in found[-3:])


def test_rows_that_overflow_ruin_their_batch_and_still_cost_no_other_row_its_label(
    predict, converted, monkeypatch
):
    texts = [*TEXTS[:7], "wildquery superb", *TEXTS[7:20], "dismal wildvalue", *TEXTS[20:30]]
    ruined, decrypt = [], Batch.decrypt

    def checking(batch, file):
        *_, outputs = read_ciphertexts(io.BytesIO(file.read()), batch.secret.parameters)
        try:
            batch.secret.decrypt(outputs)
        except RangeError:
            ruined.append(len(batch.rows))
        file.seek(0)
        return decrypt(batch, file)

    monkeypatch.setattr(Batch, "decrypt", checking)
    found = predict(texts)
    assert ruined == [32, 31]
    assert {p.row: p.out_of_range for p in found if not p.label} == {
        8: "the attention of layer 1",
        22: "the activation of layer 1",
    }
    assert_like_the_twin(found, converted, texts)


def test_one_text_out_of_range_gets_no_label(predict):
    assert predict(["wildquery"]) == [Prediction(1, out_of_range="the attention of layer 1")]


def served(folder, tmp_path, texts, progress):
    token = issue_token(tmp_path / "other", "ada")
    with in_thread(folder, tmp_path / "other") as url:
        keys = keygen(folder, tmp_path / "keys")
        return Client(folder, keys, server=url, token=token, progress=progress).predict(texts)


def test_rows_just_out_of_range_are_refused_without_a_second_round(converted, tmp_path):
    first, last = Converted(converted).manifest.activation_limits
    for halvings in range(20):
        limits = [first, last / 1.3**halvings]
        folder = altered(converted, tmp_path / str(halvings), activation_limits=limits)
        if sum(not p.label for p in simulate(folder, TEXTS[:32])) > 1:
            break
    found = served(folder, tmp_path, TEXTS[:32], progress := Listener())
    assert 1 < sum(not p.label for p in found) < 32
    assert batches(progress) == 1
    assert_like_the_twin(found, folder, TEXTS[:32])


def test_a_server_with_other_weights_fails_the_known_answer(converted, tmp_path):
    def tilted(model):
        model.head.bias[0] += 1
        return model

    with pytest.raises(InputError, match="fails the client's checks"):
        served(altered(converted, tmp_path / "tilted", tilted), tmp_path, TEXTS[:5], Listener())


def test_keys_are_uploaded_once(predict):
    first, second = Listener(), Listener()
    predict(TEXTS[:1], progress=first)
    predict(TEXTS[:1], progress=second)
    assert ["Uploading the keys" in p.heard for p in (first, second)] == [True, False]


def test_a_client_needs_only_what_it_fetches(converted, url, token, tmp_path):
    folder = fetch(url, tmp_path / "fetched", token=token).folder
    assert not (folder / "weights.safetensors").exists()
    keys = keygen(folder, tmp_path / "keys")
    assert keys.stat().st_mode & 0o077 == 0
    found = Client(folder, keys, server=url, token=token).predict(TEXTS[:2])
    assert_like_the_twin(found, converted, TEXTS[:2])
    with pytest.raises(InputError, match="only the client's part"):
        simulate(folder, TEXTS)


def test_an_interrupted_prediction_takes_up_its_job(predict, converted):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        predict(TEXTS[:30], progress=Listener(interrupt))
    assert_like_the_twin(predict(TEXTS[:30], progress=(again := Listener())), converted, TEXTS[:30])
    assert batches(again) == 0


def test_keys_and_servers_of_another_model_are_refused(converted, keys, url, token, tmp_path):
    other = altered(converted, tmp_path / "other", quality={})
    with pytest.raises(InputError, match="made for another model"):
        Client(other, keys)
    with pytest.raises(InputError, match="server runs another model"):
        Client(other, keygen(other, tmp_path / "keys"), server=url, token=token).predict(TEXTS)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"token": "0" * 64}, "token is wrong"),
        ({"token": "two words"}, "needs the token"),
        ({"server": "http://server.invalid"}, "Use https"),
        ({"server": "127.0.0.1:1"}, "must look like"),
    ],
)
def test_a_bad_token_or_address_is_refused(predict, settings, cause):
    with pytest.raises(InputError, match=cause):
        predict(TEXTS, **settings)


def test_an_address_where_no_server_listens(converted, keys):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="Can't reach"):
            Client(converted, keys, server=url, token="a").predict(TEXTS)


def test_the_upload_does_not_depend_on_the_lengths(converted, keys):
    model, sizes = Converted(converted), set()
    for rows in {1: [[]]}, {1: [[9] * 14], 2: [[7]]}:
        batch = Batch(model, Keys(keys, model).secret, model.manifest.plan.batchings[-1], rows)
        batch.encrypt(file := io.BytesIO())
        sizes.add(file.tell())
    assert len(sizes) == 1


def test_the_csv_replaces_nothing_and_holds_no_formula(converted, tmp_path):
    rows = [Prediction(1, "=A1", 0.5), Prediction(2, "-1.5", -1.5), Prediction(3, out_of_range="x")]
    labels = {"-1+1": "'-1+1", "+e1": "'+e1", "@a": "'@a", "007": "007", "NA": "NA", "-": "-"}
    rows += [Prediction(4, label, 1) for label in labels]
    write_predictions(rows, out := tmp_path / "out.csv")
    with pytest.raises(InputError, match="already exists"):
        simulate(converted, TEXTS, out=out)
    assert list(csv.reader(out.read_text().splitlines())) == [
        ["row", "label", "score"],
        ["1", "'=A1", "0.5"],
        ["2", "-1.5", "-1.5"],
        ["3", "", ""],
        *(["4", written, "1"] for written in labels.values()),
    ]


def test_a_model_of_format_version_1_still_runs(tmp_path):
    folder, texts = Path(__file__).parent / "version-1", ["banta superb splendid", "dismal dismal"]
    found = served(folder, tmp_path, texts, Listener())
    assert [p.label for p in found] == ["delighted", "appalled"]


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("model.json", b'"version":1', b'"version":2', "Upgrade reticent"),
        ("model.json", b'"plan"', b"", "damaged"),
        ("tokenizer.json", b"superb", b"superc", "damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(converted, tmp_path, name, old, new, cause):
    folder = shutil.copytree(converted, tmp_path / "copy")
    (folder / name).write_bytes((folder / name).read_bytes().replace(old, new))
    with pytest.raises(InputError, match=cause):
        simulate(folder, TEXTS)
