"""Request bodies, streamed to disk under limits."""

import asyncio
import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from reticent.ckks import CkksError, Parameters
from reticent.ckks.storage.container import Kind, Reader
from reticent.encrypted.server.state import Account

MAX_AT_ONCE = 2  # for each client
_STALL_SECONDS = 60


class Uploads:
    def __init__(self) -> None:
        self._open = Counter[Account]()

    @asynccontextmanager
    async def received(
        self,
        request: Request,
        account: Account,
        parameters: Parameters,
        kind: Kind,
        key_id: str,
        limit: int,
    ) -> AsyncIterator[Path]:
        """The whole body, with a checked header, as a draft for the caller to rename."""
        if "content-length" not in request.headers or "transfer-encoding" in request.headers:
            raise HTTPException(411, "An upload must state its Content-Length.")
        # The HTTP layer passes on no more than this length, and no less without an error.
        if (size := int(request.headers["content-length"])) > limit:
            raise HTTPException(413, f"The upload is over the limit of {limit:,} bytes.")
        if self._open[account] >= MAX_AT_ONCE:
            raise HTTPException(429, f"A client may send {MAX_AT_ONCE} uploads at a time. Wait.")
        if 2 * size > shutil.disk_usage(account.folder).free:
            raise HTTPException(507, "The server's disk is full. Tell its owner.")
        self._open[account] += 1
        try:
            with account.draft() as draft:
                await _store(request, draft)
                _check_header(draft, parameters, kind, key_id)
                yield draft
        finally:
            self._open[account] -= 1


def _check_header(path: Path, parameters: Parameters, kind: Kind, key_id: str) -> None:
    try:
        with path.open("rb") as file:
            reader = Reader(file)
            reader.expect(kind, parameters)
    except CkksError as error:
        raise HTTPException(400, str(error)) from None
    if reader.key_id.hex() != key_id:
        raise HTTPException(400, "The upload belongs to other keys than those it names.")


async def _store(request: Request, path: Path) -> None:
    chunks = request.stream()
    try:
        with path.open("wb") as file:
            while chunk := await asyncio.wait_for(anext(chunks, b""), _STALL_SECONDS):
                file.write(chunk)
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())
    except (ClientDisconnect, TimeoutError):
        raise HTTPException(400, "The upload was cut off. Send it again.") from None
