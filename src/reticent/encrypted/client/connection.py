"""The client's side of the HTTP interface."""

import io
import os
import time
from collections.abc import Callable, Iterator
from typing import IO, Self, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from reticent.encrypted.protocol import PREFIX, JobStatus, Offer, is_loopback
from reticent.encrypted.settings import TOKEN_VARIABLE
from reticent.errors import InputError
from reticent.progress import SILENT, Progress

PATIENCE = 60.0  # seconds for which a server that has answered before may be away
_PROXY_FAILURES = (502, 503, 504)
_CHUNK = 1 << 20
_MESSAGE_BYTES = 1 << 16
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 60.0  # seconds before an upload is offered again

M = TypeVar("M", bound=BaseModel)


class NotFoundError(InputError):
    """The server has no such keys or job."""


class BusyError(InputError):
    """This client has as many jobs or uploads as it may."""


class GoneError(ConnectionError):
    """A server that had answered no longer does."""


class _Refusal(BaseModel):
    detail: str


class Connection:
    def __init__(self, url: str, token: str | None, patience: float = PATIENCE) -> None:
        token = (token or os.environ.get(TOKEN_VARIABLE, "")).strip()
        address = _checked(url)
        if not (token.isascii() and token.isalnum()):
            raise InputError(
                f"The server needs the token that its owner issued. Put it in ${TOKEN_VARIABLE}, "
                "or in a file named by --token-file."
            )
        self._place, self._patience, self._answered = address.netloc.decode(), patience, False
        self._http = httpx.Client(
            base_url=str(address).rstrip("/") + PREFIX,
            headers={"Authorization": f"Bearer {token}", "Accept-Encoding": "identity"},
            timeout=httpx.Timeout(120, connect=10),
            trust_env=address.scheme == "https",  # a proxy would see a plain request's token
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def offer(self) -> Offer:
        return self.message(Offer, "/model")

    def status(self, job_id: str) -> JobStatus:
        return self.message(JobStatus, f"/jobs/{job_id}")

    def has(self, path: str) -> bool:
        try:
            self.download(path, io.BytesIO(), _MESSAGE_BYTES)
        except NotFoundError:
            return False
        return True

    def upload(
        self,
        path: str,
        file: IO[bytes],
        stage: str = "",
        progress: Progress = SILENT,
        **query: str | int,
    ) -> None:
        """It waits for room if other commands with the same token take it all."""
        size = file.seek(0, os.SEEK_END)

        def content() -> Iterator[bytes]:
            file.seek(0)
            for _ in progress.track(stage, range(0, size, _CHUNK)):
                yield file.read(_CHUNK)

        def request() -> httpx.Request:
            headers = {"Content-Length": str(size)}
            return self._http.build_request(
                "PUT", path, params=query, headers=headers, content=content()
            )

        pause = _FIRST_PAUSE
        while True:
            try:
                return self._exchange(request)
            except BusyError:
                progress.advance("Waiting for your other jobs on this server", 0, 1)
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    def download(self, path: str, file: IO[bytes], limit: int) -> None:
        self._exchange(lambda: self._http.build_request("GET", path), file, limit)

    def put(self, path: str, **query: str | float) -> None:
        self._exchange(lambda: self._http.build_request("PUT", path, params=query))

    def delete(self, path: str) -> None:
        self._exchange(lambda: self._http.build_request("DELETE", path))

    def message(self, kind: type[M], path: str) -> M:
        self.download(path, body := io.BytesIO(), _MESSAGE_BYTES)
        try:
            return kind.model_validate_json(body.getvalue())
        except ValidationError:
            raise InputError(f"{self._place} doesn't answer like reticent's server.") from None

    def _exchange(
        self,
        request: Callable[[], httpx.Request],
        file: IO[bytes] | None = None,
        limit: int = _MESSAGE_BYTES,
    ) -> None:
        """Every request may be repeated, so one that meets a restart is."""
        deadline = None
        while True:
            try:
                return self._send(request(), file or io.BytesIO(), limit)
            except httpx.TransportError as error:
                if not self._answered:
                    raise InputError(
                        f"Can't reach a server at {self._place} ({error}). Check --server."
                    ) from None
                deadline = deadline or time.monotonic() + self._patience
                if time.monotonic() >= deadline:
                    raise GoneError(f"The server at {self._place} has gone away") from None
                time.sleep(0.5)

    def _send(self, request: httpx.Request, file: IO[bytes], limit: int) -> None:
        response = self._http.send(request, stream=True)
        self._answered = True
        if not response.is_success:
            file, limit = io.BytesIO(), _MESSAGE_BYTES
        try:
            file.seek(0)
            file.truncate()
            for chunk in response.iter_raw():
                file.write(chunk)
                if file.tell() > limit:
                    raise InputError(f"{self._place} sent more than the {limit:,} bytes expected.")
        finally:
            response.close()
        file.seek(0)
        if response.status_code in _PROXY_FAILURES:
            raise httpx.NetworkError("The server behind the proxy is away.")
        if not response.is_success:
            try:
                cause = printable(_Refusal.model_validate_json(file.read()).detail)
            except ValidationError:
                cause = f"HTTP status {response.status_code}."
            kind = {404: NotFoundError, 429: BusyError}.get(response.status_code, InputError)
            raise kind(f"The server at {self._place} refused: {cause}")


def printable(text: str) -> str:
    """A server's words, without what could steer a terminal."""
    return "".join(filter(str.isprintable, text[:500]))


def _checked(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or address.userinfo:
        raise InputError("The server's address must look like https://HOST:PORT.")
    if address.scheme == "http" and not is_loopback(address.host):
        raise InputError(
            f"Plain HTTP to {address.host} would show your token to the network. Use https."
        )
    return address
