"""The server in a process of its own, to which the system denies the client's folder."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import pytest

from reticent.ckks import read_ciphertexts
from reticent.ckks.secret import SecretKey
from reticent.encrypted import Client, Converted, fetch, keygen, simulate
from reticent.encrypted.client.batch import Batch
from reticent.encrypted.client.keys import Keys
from reticent.files.examples import read_examples
from tests.encrypted.serving import Listener, in_process, recording
from tests.encrypted.tiny import MOODS, reviews

TEXTS = [row["text"] for row in reviews(30, seed=2)]


def jail_without(folder):
    """A command whose child can't read the folder, or none if this system has no such way."""
    # Root without its capabilities is held to a folder's mode like anyone else.
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    cover = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(folder)]
    covered = ["unshare", "--user", "--map-root-user", "--mount", *cover]

    def works(command):
        trial = [*command, "true"]
        return shutil.which(trial[0]) and not subprocess.run(trial, capture_output=True).returncode

    if os.geteuid() == 0 and works(powerless):
        with suppress(OSError):  # a container may have no second user
            os.chown(folder, 65534, 65534)
            return powerless
    return covered if works(covered) else []


def test_nothing_private_reaches_the_traffic_the_state_or_the_log(
    converted, state, token, tmp_path
):
    home, log, stored = tmp_path / "private-home", tmp_path / "log", []
    home.mkdir(mode=0o700)
    file = home / "diagnoses.jsonl"
    file.write_text("\n".join(json.dumps({"text": text}) for text in TEXTS))

    def read_state():
        stored.extend(p.read_bytes() + bytes(p) for p in state.rglob("*") if p.is_file())

    with in_process(converted, state, home, log, jail=(jail := jail_without(home))) as (_, facts):
        model = fetch(facts["url"], home / "model", token=token)
        keys = Keys(keygen(model.folder, home / "secret-keys"), model)
        with recording(facts["url"]) as (url, streams):
            client = Client(
                model.folder, keys.folder, server=url, token=token, progress=Listener(read_state)
            )
            found = client.predict(file, out=home / "verdicts.csv")
        read_state()
    assert [p.label for p in found] == [p.label for p in simulate(converted, TEXTS)]
    assert facts["readable"] == (not jail)
    assert not {"reticent.ckks.secret", "reticent.encrypted.client", "torch"} & {*facts["modules"]}

    rows = model.embedder.tokenize(read_examples(TEXTS), False)
    framed = model.embedder.frame(rows)
    x = model.embedder.embed(framed)
    secret = (keys.folder / "secret.key").read_bytes()
    private = [secret[-400:-300], keys.hash_key, framed.ids[0, :6].tobytes()]
    private += [a.astype(t).tobytes() for a in (x[0, 1, :4], x[:4, 1, 0]) for t in "fd"]
    words = [*TEXTS, *MOODS, "splendid", "dreadful", "diagnoses", "verdicts", "secret-keys"]
    private += [word.encode() for word in words]
    places = {"traffic": b"".join(streams), "state": b"".join(stored), "log": log.read_bytes()}
    assert keys.evaluation.read_bytes() in places["traffic"]  # so the search does see the content
    assert keys.evaluation.read_bytes() in places["state"]
    assert b"done" in places["log"]
    for place, content in places.items():
        assert not any(needle in content for needle in private), place
    assert token.encode() not in places["state"] + places["log"]
    if not jail:
        pytest.skip("Nothing leaked, but this system can't deny the server a folder.")


def test_the_upload_is_noise_under_any_other_key(converted, keys, tmp_path):
    model = Converted(converted)
    secret, stranger = Keys(keys, model).secret, SecretKey(model.manifest.plan.parameters)
    stranger.key_id = secret.key_id
    with (tmp_path / "upload").open("w+b") as file:
        Batch(model, secret, model.manifest.plan.batchings[0], {1: [[7, 8]]}).encrypt(file)
        file.seek(0)
        mask, embeddings = read_ciphertexts(file, secret.parameters)
    assert np.rint(secret.decrypt(mask).real[::16]).tolist() == [1] * 4 + [0] * 12
    for a in mask, embeddings:
        with pytest.raises(ValueError, match="overflowed"):
            stranger.decrypt(a)


def test_a_job_survives_the_death_of_the_server(converted, keys, state, token, tmp_path):
    arguments = converted, state, keys, tmp_path / "log"
    with ExitStack() as servers:
        process, facts = servers.enter_context(in_process(*arguments))
        assert facts["readable"]  # outside a jail
        port = httpx.URL(facts["url"]).port
        revival = threading.Thread(
            target=lambda: servers.enter_context(in_process(*arguments, port))
        )

        def kill():
            process.kill()
            process.wait()
            assert not list(state.glob("clients/ada/jobs/*.result"))
            revival.start()

        progress = Listener(kill)
        client = Client(converted, keys, server=facts["url"], token=token, progress=progress)
        found = client.predict(TEXTS)
        revival.join()
    assert [p.label for p in found] == [p.label for p in simulate(converted, TEXTS)]
    assert progress.heard.count("Encrypting") == 1
