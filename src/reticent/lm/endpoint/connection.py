"""Requests to an endpoint: several at once, retried, and within a budget.

No message quotes a reply or an exception of httpx, since either may repeat the text or the key.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar

import httpx

from reticent.errors import InputError
from reticent.lm.endpoint.address import KEY_VARIABLE, Endpoint
from reticent.progress import SILENT, Progress

T = TypeVar("T")
R = TypeVar("R")

ATTEMPTS = 9
FAULT_ATTEMPTS = 3  # for status 500, which some servers give to a request that they can't serve
FIRST_WAIT = 0.25  # seconds, doubled each time
LONGEST_WAIT = 900
TIMEOUT = httpx.Timeout(600, connect=10)
PASSING = (408, 425, 429, 500, 502, 503, 504, 529)


class Refused(InputError):
    """The server does not take this request."""


class Faulty(ConnectionError):
    """The server keeps failing on this request."""


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self.name = endpoint, endpoint.root
        self.sent = 0
        self._answered = False
        self._resume = 0.0  # when the server will take requests again, from any thread
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._client = httpx.Client(
            base_url=endpoint.root,
            headers={"Authorization": f"Bearer {endpoint.secret}"} if endpoint.secret else {},
            timeout=TIMEOUT,
            limits=httpx.Limits(max_connections=endpoint.concurrency),
            follow_redirects=False,
            trust_env=not endpoint.local,  # a proxy would take the text off this machine
            transport=endpoint.transport,
        )

    def close(self) -> None:
        self._client.close()

    def each(
        self,
        items: Sequence[T],
        ask: Callable[[T], R],
        progress: Progress = SILENT,
        stage: str = "",
    ) -> list[R]:
        """`ask` of each item. After a failure, requests under way finish and no others start."""
        failures: list[Exception] = []

        def guarded(item: T) -> R:
            try:
                return ask(item)
            except Exception as error:
                failures.append(error)
                self._stopped.set()
                raise

        pool = ThreadPoolExecutor(self.endpoint.concurrency)
        try:
            futures = [pool.submit(guarded, item) for item in items]
            return [future.result() for future in progress.track(stage, futures)]
        except Exception as error:
            raise (failures[0] if failures else error) from None
        finally:
            self._stopped.set()
            pool.shutdown(cancel_futures=True)
            self._stopped.clear()

    def request(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The JSON reply to a POST of `body`, or without one to a GET."""
        ready = 0.0
        for attempt in range(ATTEMPTS):
            self._take_turn(ready)
            ready = time.monotonic() + FIRST_WAIT * 2**attempt
            try:
                response = self._client.request("POST" if body else "GET", path, json=body)
            except httpx.RequestError as error:
                failure = type(error).__name__
                if not self._answered:
                    raise InputError(
                        f"{self.name} does not answer ({failure}). Check the address, and that "
                        "the server is running."
                    ) from None
                continue
            self._answered, failure = True, f"status {response.status_code}"
            if response.status_code not in PASSING:
                return self._content(response)
            if response.status_code == 500 and attempt + 1 >= FAULT_ATTEMPTS:
                raise Faulty(f"{self.name} keeps failing ({failure}); see its log")
            if (wait := _retry_after(response)) > LONGEST_WAIT:
                raise ConnectionError(f"{self.name} asks us to wait {wait / 60:.0f} minutes")
            with self._lock:
                self._resume = max(self._resume, time.monotonic() + wait)
        raise ConnectionError(f"{self.name} failed {ATTEMPTS} times in a row ({failure})")

    def _take_turn(self, ready: float) -> None:
        while (wait := max(ready, self._resume) - time.monotonic()) > 0:
            if self._stopped.wait(wait):
                break
        if self._stopped.is_set():
            raise ConnectionAbortedError
        with self._lock:
            if self.sent == self.endpoint.max_queries:
                raise InputError(
                    f"The budget of {self.sent:,} queries is spent. The replies so far are kept: "
                    "the same command goes on from them, with a new --max-queries."
                )
            self.sent += 1

    def _content(self, response: httpx.Response) -> Any:
        status = response.status_code
        if status in (401, 403):
            raise InputError(f"{self.name} refuses the key (status {status}). Set ${KEY_VARIABLE}.")
        if response.is_redirect:
            raise InputError(
                f"{self.name} redirects elsewhere, and text goes only where you said. "
                "Give the final address."
            )
        if status in (404, 405):
            raise Refused(
                f"{self.name} has no /completions for this model (status {status}). Check the "
                "address and --endpoint-model. A chat-only API can't serve."
            )
        if not response.is_success:
            raise Refused(
                f"{self.name} refuses a request (status {status}); its log has the cause. If its "
                "context is shorter than your text, raise that, or lower an audit's --max-tokens."
            )
        try:
            return response.json()
        except ValueError:
            raise Refused(f"{self.name} does not reply in JSON. Check the address.") from None


def _retry_after(response: httpx.Response) -> float:
    """In seconds. The header holds a number of them or a date."""
    value = response.headers.get("Retry-After", "0")
    try:
        return float(value)
    except ValueError:
        date = parsedate_tz(value)
        return mktime_tz(date) - time.time() if date else 0.0
