"""Kills and full disks. As a program: a call that is killed, or the local server that it starts."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from reticent import encrypted
from reticent.encrypted.client import local, training
from reticent.progress import Progress
from tests.encrypted.serving import allow_insecure_rings, until

ROOT = Path(__file__).parents[2]


def killed(stage, times, call, *arguments, client=(), **settings):
    """Run a call of the API in a process that gets SIGKILL on its nth report of `stage`.

    With `client`, the folders for a `Client`, it is that one's call. No child may outlive it.
    """
    order = json.dumps([stage, times, call, arguments, client, settings], default=str)
    run = subprocess.run(
        [sys.executable, "-m", __name__],
        input=order.encode(),
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"},
    )
    assert run.returncode == -signal.SIGKILL
    children = json.loads(run.stdout)
    assert len(children) == bool(client)
    until(lambda: not any(map(_lives, children)))


def use_insecure_local_server(monkeypatch):
    monkeypatch.setattr(local, "_PROGRAM", __name__)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@contextmanager
def full_disk(side, after):
    """The disk of the "client" (the main thread) or of the "server" takes only so many files."""
    fsync, room = os.fsync, iter(range(after))

    def failing(file):
        is_client = threading.current_thread() is threading.main_thread()
        if is_client == (side == "client") and next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(file)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", failing)
        yield


@contextmanager
def files_up_to(size):
    """The system itself then fails a longer write."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def drafts(folder):
    return [*folder.rglob("*.partial"), *folder.rglob("partial/*")]


def _lives(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class _Fatal(Progress):
    def __init__(self, stage, times):
        self.stage, self.times = stage, times

    def note(self, message):
        self.advance(message, 0, 0)

    def advance(self, stage, done, total):
        self.times -= stage.startswith(self.stage)
        if not self.times:
            print([child.pid for child in psutil.Process().children()], flush=True)  # noqa: T201
            os.kill(os.getpid(), signal.SIGKILL)


def _die(stage, times, call, arguments, client, settings):
    progress, local._PROGRAM = _Fatal(stage, times), __spec__.name
    training._POLL_SECONDS = 0.05
    if call == "convert":
        from tests.encrypted.tiny import use_insecure_rings

        use_insecure_rings(setattr)
    if client:
        getattr(encrypted.Client(*client, progress=progress), call)(*arguments, **settings)
    else:
        getattr(encrypted, call)(*arguments, progress=progress, **settings)


if __name__ == "__main__":
    allow_insecure_rings()
    if sys.argv[1:]:
        from reticent.encrypted.server.__main__ import main

        main(*sys.argv[1:])
    else:
        _die(*json.load(sys.stdin))
