"""Requests that go wrong. After each, the server must still classify."""

import datetime
import io
import ipaddress
import os
import socket
import time

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from reticent import InputError
from reticent.encrypted import Client, Converted, issue_token, serve
from reticent.encrypted.client.batch import Batch
from reticent.encrypted.client.keys import Keys
from reticent.encrypted.server.inference import Inference
from reticent.encrypted.server.serving import listen
from reticent.encrypted.server.state import MAX_JOBS, Job, State
from reticent.encrypted.server.worker import MAX_STARTS
from tests.encrypted.serving import in_thread

JOB = "a" * 32
GOOD = "banta superb splendid"


class Raw:
    """The HTTP interface, without the client's own checks."""

    def __init__(self, converted, keys, url, token):
        self.model = Converted(converted)
        self.keys = Keys(keys, self.model)
        self.query = {"model": self.model.fingerprint, "keys": self.keys.id, "rows": 1}
        self.url, self.headers = f"{url}/v1", {"Authorization": f"Bearer {token}"}

    def __call__(self, method, path, content=None, **query):
        settings = {"params": self.query | query, "headers": self.headers, "trust_env": False}
        return httpx.request(method, self.url + path, content=content, **settings)

    def put_keys(self, content=None, **query):
        content = content or self.keys.evaluation.read_bytes()
        return self("PUT", f"/keys/{self.keys.id}", content, **query)

    def ciphertexts(self, batching=0):
        layout = self.model.manifest.plan.batchings[batching]
        Batch(self.model, self.keys.secret, layout, {1: [[7]]}).encrypt(file := io.BytesIO())
        return file.getvalue()

    def ended(self, job=JOB):
        while (status := self("GET", f"/jobs/{job}").json())["state"] in ("queued", "running"):
            time.sleep(0.05)
        return status


@pytest.fixture
def raw(converted, keys, url, token, predict, state):
    yield Raw(converted, keys, url, token)
    assert predict([GOOD])[0].label == "delighted"
    assert not list(state.glob("clients/*/partial/*"))


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def test_what_can_be_told_at_once_is_refused_at_once(raw, keys):
    job, good = f"/jobs/{JOB}", raw.ciphertexts()
    assert raw("PUT", job, good).status_code == 404  # no keys yet
    assert raw.put_keys(model="other").status_code == 409
    assert "holds a secret key" in raw.put_keys((keys / "secret.key").read_bytes()).text
    assert raw.put_keys().status_code == 204
    assert raw("PUT", job, good + bytes(1 << 20)).status_code == 413
    assert raw("PUT", job, iter([good])).status_code == 411
    assert raw("PUT", job, b"not ciphertexts").status_code == 400
    assert raw("PUT", job, good, rows=3).status_code == 400
    assert raw("PUT", "/jobs/name", good).status_code == 422
    assert raw("GET", "/model/weights.safetensors").status_code == 404
    assert raw("GET", job).status_code == 404


def test_corrupt_cut_and_misfit_ciphertexts_fail_their_own_job(raw):
    raw.put_keys()
    good = raw.ciphertexts()
    for content, rows, cause in [
        (flipped(good), 1, "corrupt"),
        (good[:-100], 1, "truncated"),
        (good, 32, "don't fit"),
    ]:
        assert raw("PUT", f"/jobs/{JOB}", content, rows=rows).status_code == 202
        assert cause in raw.ended()["error"]
        assert raw("GET", f"/jobs/{JOB}/result").status_code == 409
        raw("DELETE", f"/jobs/{JOB}")


def test_corrupt_keys_are_removed_so_that_the_next_run_sends_them_again(raw, predict):
    raw.put_keys(flipped(raw.keys.evaluation.read_bytes()))
    with pytest.raises(InputError, match=r"keys can't be used.*corrupt"):
        predict([GOOD])


def test_a_cut_upload_leaves_nothing(raw, url, token, state):
    content = raw.keys.evaluation.read_bytes()
    head = (
        f"PUT /v1/keys/{raw.keys.id}?model={raw.model.fingerprint} HTTP/1.1\r\nHost: test\r\n"
        f"Authorization: Bearer {token}\r\nContent-Length: {len(content)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as connection:
        connection.sendall(head.encode() + content[:-1])
        while not list(state.glob("clients/ada/partial/*")):
            time.sleep(0.01)
    assert raw("GET", f"/keys/{raw.keys.id}").status_code == 404


def test_clients_see_nothing_of_each_other(raw, converted, keys, url, state):
    raw.put_keys()
    raw("PUT", f"/jobs/{JOB}", raw.ciphertexts())
    other = Raw(converted, keys, url, issue_token(state, "bob"))
    for path in f"/keys/{raw.keys.id}", f"/jobs/{JOB}", f"/jobs/{JOB}/result":
        assert other("GET", path).status_code == 404
    other("DELETE", f"/jobs/{JOB}")
    assert raw.ended()["state"] == "done"
    with pytest.raises(InputError, match="--replace"):
        issue_token(state, "bob")
    issue_token(state, "bob", replace=True)
    assert other("GET", "/model").status_code == 401


def test_a_client_has_a_limited_queue_and_can_cancel(raw, monkeypatch):
    def endless(*arguments):
        while True:
            arguments[-1](None, 0.5)
            time.sleep(0.01)

    raw.put_keys()
    content, jobs = raw.ciphertexts(), [f"/jobs/{i:032x}" for i in range(MAX_JOBS + 1)]
    with monkeypatch.context() as patch:
        patch.setattr(Inference, "run", endless)
        assert [raw("PUT", job, content).status_code for job in jobs] == [202] * MAX_JOBS + [429]
        assert raw("PUT", jobs[1], content).status_code == 202  # a repeat takes no new place
        assert raw("GET", jobs[0]).json()["progress"] == 0.5
        assert raw("GET", jobs[2]).json()["ahead"] == 2
        for job in reversed(jobs):
            raw("DELETE", job)


def test_a_job_that_keeps_killing_the_server_is_given_up(converted, keys, state, token):
    (account,) = State(state).accounts()
    job = Job(model="m", keys="k", rows=1, received=0, starts=MAX_STARTS)
    job.write(account.file(JOB, "json"))
    with in_thread(converted, state) as url:
        assert "died 3 times" in Raw(converted, keys, url, token).ended()["error"]


def test_new_jobs_and_keys_push_out_no_result_and_no_keys_that_are_awaited(state, token):
    (account,) = State(state).accounts()
    for number, ending in enumerate(["done"] * (MAX_JOBS + 1) + ["queued"] * MAX_JOBS):
        job = Job(model="m", keys="0", rows=1, received=number, state=ending)
        job.write(account.file(str(number), "json"))
        account.keys(str(number)).touch()
        os.utime(account.keys(str(number)), (number, number))
    account.make_room()
    assert "".join(account.jobs()) == "12345678"
    assert "".join(sorted(path.name for path in account.folder.glob("keys/*"))) == "05678"


def test_answers_are_sent_without_waiting_for_an_acknowledgement(converted, state):
    with listen(converted, state) as listening:
        with socket.create_connection(listening.listener.getsockname()):
            accepted, _ = listening.listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_server_that_cannot_start_says_why(converted, state, url, tmp_path):
    for folder, settings, cause in [
        (state, {}, "Another server"),
        (converted, {}, "holds something else"),
        (tmp_path / "new", {"host": "0.0.0.0"}, "--certificate"),
        (tmp_path / "new", {"memory": 1e-6}, "GiB of memory"),
        (tmp_path / "new", {"port": httpx.URL(url).port}, "Can't listen"),
    ]:
        with pytest.raises(InputError, match=cause):
            serve(converted, folder, **settings)


def test_tls_is_served_and_verified(converted, keys, state, token, tmp_path, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    (path := tmp_path / "tls.pem").write_bytes(certificate.public_bytes(pem) + private)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with in_thread(converted, state, certificate=path) as url:
        client = Client(converted, keys, server=url, token=token)
        with pytest.raises(InputError, match="CERTIFICATE_VERIFY_FAILED"):
            client.predict([GOOD])
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        assert client.predict([GOOD])[0].label == "delighted"
