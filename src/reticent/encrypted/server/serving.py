"""Starting the server."""

import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import filelock
import uvicorn

from reticent.encrypted.converted import Converted
from reticent.encrypted.packing.plan import GIB
from reticent.encrypted.protocol import is_loopback
from reticent.encrypted.server.app import create_app
from reticent.encrypted.server.state import State
from reticent.encrypted.server.tasks import Alone, Links, Performer
from reticent.encrypted.server.worker import Worker
from reticent.encrypted.settings import HOST, PORT
from reticent.encrypted.stored import StrPath
from reticent.errors import InputError
from reticent.memory import main_memory
from reticent.progress import SILENT, Progress

_GRACE_SECONDS = 5
_KEEP_ALIVE_SECONDS = 75  # well over a client's 5, or it might send on a connection as it closes
_PREDECESSOR_SECONDS = 30  # for the server of a killed command to notice, and end


@dataclass(frozen=True)
class Listening:
    url: str
    worker: Worker
    server: uvicorn.Server
    listener: socket.socket

    def run(self) -> None:
        """Until a signal comes, or `stop` is called."""
        self.worker.on_lost = self.stop
        self.server.run([self.listener])
        if self.worker.lost:
            raise self.worker.lost

    def stop(self) -> None:
        self.server.should_exit = True


def serve(
    converted: StrPath,
    state: StrPath,
    *,
    host: str = HOST,
    port: int = PORT,
    certificate: StrPath | None = None,
    private_key: StrPath | None = None,
    memory: float | None = None,
    progress: Progress = SILENT,
) -> None:
    """Run until interrupted. `memory` is in GiB; by default, what is free now.

    Under torchrun, rank 0 listens and the others work for it. All must see the same `state`.
    """
    with _links() as links:
        if links.rank:
            return Performer(Converted(converted), Path(state)).follow(links)
        with listen(
            converted, state, host, port, certificate, private_key, memory, links
        ) as listening:
            sizes = ", ".join(map(str, listening.worker.batchings))
            progress.note(f"Serving at {listening.url}, in batches of {sizes} texts.")
            if not State(state).accounts():
                progress.note(f"Admit a client with: reticent encrypted token NAME --state {state}")
            return listening.run()


@contextmanager
def listen(
    converted: StrPath,
    state: StrPath,
    host: str = HOST,
    port: int = 0,
    certificate: StrPath | None = None,
    private_key: StrPath | None = None,
    memory: float | None = None,
    links: Links | None = None,
    *,
    private: bool = False,
) -> Iterator[Listening]:
    """A `private` server lives for one command, so it runs no job that an earlier one left."""
    if not (certificate or is_loopback(host)):
        raise InputError(
            f"Plain HTTP would show the clients' tokens to the network, so {host} needs "
            "--certificate and --private-key. Or stay on loopback, behind a TLS proxy."
        )
    model, folder = Converted(converted), State(state)
    try:
        patience = _PREDECESSOR_SECONDS if private else 0
        lock = filelock.FileLock(folder.folder / "lock").acquire(patience)
    except filelock.Timeout:
        raise InputError(f"Another server is using {state}. Wait for it, or stop it.") from None
    with lock:
        if private:
            _drop_unfinished(folder)
        worker = Worker(model, folder, _room(model, memory), links or Alone())
        config = uvicorn.Config(
            create_app(model, folder, worker),
            log_config=None,
            access_log=False,
            server_header=False,
            ssl_certfile=certificate,
            ssl_keyfile=private_key,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            config.load()
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise InputError(
                f"Can't listen on {name}:{port}: {error}. Check the port and any certificate."
            ) from None
        url = f"{'https' if certificate else 'http'}://{name}:{listener.getsockname()[1]}"
        with listener:
            # asyncio sets this only on sockets that name their protocol. It saves 40 ms a request.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield Listening(url, worker, uvicorn.Server(config), listener)


def _drop_unfinished(state: State) -> None:
    """A batch would start again anyway, and a run keeps its checkpoint until it is asked for."""
    for account in state.accounts():
        for job_id in account.unfinished():
            account.delete_job(job_id)


def _links() -> AbstractContextManager[Links]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return nullcontext(Alone())
    from reticent.encrypted.ranks import joined  # it needs torch

    return joined()


def _room(converted: Converted, memory: float | None) -> float:
    """The bytes that each rank may use."""
    free = main_memory().free / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    room = free if memory is None else memory * GIB
    if (least := min(batching.memory for batching in converted.manifest.plan.batchings)) <= room:
        return room
    raise InputError(
        f"Serving this model needs {least / GIB:.1f} GiB of memory, and there are "
        f"{room / GIB:.1f} GiB. Free some, or use a larger machine."
    )
