import logging
import threading
import time
import traceback
from email.utils import formatdate

import httpx
import pytest

import reticent
from reticent.lm.endpoint import connection
from reticent.lm.endpoint.connection import Connection

KEY = "sk-do-not-log-4711"


def connected(handler, url="http://localhost:1/v1", **options):
    return Connection(reticent.Endpoint(url, transport=httpx.MockTransport(handler), **options))


def replying(*replies):
    left = list(replies)

    def handler(request):
        if isinstance(reply := left.pop(0), Exception):
            raise reply
        return reply if isinstance(reply, httpx.Response) else httpx.Response(reply, json=reply)

    return handler


@pytest.fixture
def waits(monkeypatch):
    """A clock that only waiting moves."""
    waited = []
    monkeypatch.setattr(connection.time, "monotonic", lambda: float(sum(waited)))
    monkeypatch.setattr(threading.Event, "wait", lambda self, seconds: waited.append(seconds))
    return waited


@pytest.mark.parametrize(
    "host", ["api.example.com", "192.0.2.7", "localhost.example.com", "127.0.0.1.example.com"]
)
def test_another_host_needs_the_flag(host):
    with pytest.raises(reticent.InputError, match="--allow-remote"):
        connected(replying(), f"https://{host}/v1")
    assert connected(replying(200), f"https://{host}/v1", allow_remote=True).request("x") == 200


@pytest.mark.parametrize(
    ("url", "root"),
    [
        ("http://LOCALHOST:8000", "http://LOCALHOST:8000/v1"),
        ("http://127.0.0.1:8000/v1/", "http://127.0.0.1:8000/v1"),
        ("http://[::1]:8000/api/v1/completions", "http://[::1]:8000/api/v1"),
    ],
)
def test_this_machine_needs_none_however_its_address_is_written(url, root):
    assert reticent.Endpoint(url).root == root


@pytest.mark.parametrize(
    "options",
    [
        {"url": f"http://user:{KEY}@localhost/v1"},
        {"url": f"http://localhost/v1?key={KEY}"},
        {"url": f"http://localhost:{KEY}/v1"},
        {"url": "http://localhost/v1", "key": f"{KEY}\nmore"},
    ],
)
def test_a_misplaced_key_is_refused_and_not_repeated(options):
    with pytest.raises(reticent.InputError) as caught:
        reticent.Endpoint(**options)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("status", [400, 401, 503])
def test_the_key_is_sent_and_reaches_no_log_or_error(status, monkeypatch, caplog, waits):
    def echoing(request):
        assert request.headers["Authorization"] == f"Bearer {KEY}"
        return httpx.Response(status, text=f"bad: {request.headers['Authorization']}")

    monkeypatch.setenv("RETICENT_API_KEY", KEY + "\n")
    caplog.set_level(logging.DEBUG)
    link = connected(echoing)
    with pytest.raises((reticent.InputError, ConnectionError), match=str(status)) as caught:
        link.request("completions", {"prompt": "a"})
    shown = [caplog.text, *traceback.format_exception(caught.value)]
    assert KEY not in "".join([*shown, repr(reticent.Endpoint("http://localhost", key=KEY))])


def test_a_redirect_is_not_followed():
    moved = httpx.Response(307, headers={"Location": "https://api.example.com/v1/completions"})
    with pytest.raises(reticent.InputError, match="redirects"):
        connected(replying(moved, 200)).request("completions", {"prompt": "a"})


def test_retries_back_off_and_honour_retry_after_in_both_forms(waits):
    date = formatdate(time.time() + 600, usegmt=True)
    busy = [httpx.Response(429, headers={"Retry-After": value}) for value in ("7", date, "soon")]
    link = connected(replying(*busy, httpx.ReadTimeout(""), 502, 200))
    assert link.request("x") == 200
    assert waits[:1] + waits[2:] == pytest.approx([7, 1, 2, 4])
    assert 500 < waits[1] <= 600
    assert link.sent == 6


def test_a_very_long_wait_ends_the_run_instead(waits):
    with pytest.raises(ConnectionError, match="wait 120 minutes"):
        connected(replying(httpx.Response(429, headers={"Retry-After": "7200"}))).request("x")


def test_a_server_that_is_not_there_is_reported_at_once():
    with pytest.raises(reticent.InputError, match="does not answer"):
        connected(replying(httpx.ConnectError(""))).request("x")


def test_requests_overlap_keep_their_order_and_stay_within_the_budget():
    together, seen = threading.Barrier(4), []

    def handler(request):
        seen.append(request)
        together.wait(30)  # passes only while four are under way
        return httpx.Response(200, content=request.content)

    link = connected(handler, concurrency=4, max_queries=12)

    def ask(number):
        return link.request("x", {"n": number})["n"]

    assert link.each(range(8), ask) == list(range(8))
    with pytest.raises(reticent.InputError, match="budget of 12 queries"):
        link.each(range(100), ask)
    assert len(seen) == 12
