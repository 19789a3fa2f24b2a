"""Servers for tests. As a program: one that tries to read a folder, on an insecure ring."""

import json
import logging
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from reticent.encrypted.server.serving import listen
from reticent.progress import Progress

TRAINING_LOG_DEGREE = 10


@contextmanager
def in_thread(converted, state, **settings):
    with listen(converted, state, **settings) as listening:
        thread = threading.Thread(target=listening.run)
        thread.start()
        try:
            yield listening.url
        finally:
            listening.stop()
            thread.join()


@contextmanager
def in_process(converted, state, probed, log, port=0, jail=()):
    """`jail` is a command that runs its arguments."""
    command = [*jail, sys.executable, "-m", __name__, *map(str, (converted, state, probed, port))]
    root = Path(__file__).parents[2]
    with (
        Path(log).open("ab") as errors,
        subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.kill()


@contextmanager
def recording(url):
    """A relay to the server, and every byte that passed in either direction."""
    streams = []

    def pump(source, target):
        streams.append(seen := bytearray())
        with suppress(OSError), source:
            while chunk := source.recv(1 << 16):
                seen.extend(chunk)
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    def relay():
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", httpx.URL(url).port))
                for ends in (near, far), (far, near):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", streams


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Listener(Progress):
    """Keeps what it hears, and calls `midway` once when a job is under way."""

    def __init__(self, midway=None):
        self.heard, self.midway = [], midway

    def note(self, message):
        self.heard.append(message)

    def advance(self, stage, done, total):
        self.heard.append(stage)
        if stage.startswith("Classifying") and done and self.midway:
            midway, self.midway = self.midway, None
            midway()


def allow_insecure_rings():
    """For good, so only in a process of its own."""
    from reticent.encrypted.packing import plan
    from reticent.encrypted.training import quotes
    from tests.ckks.insecure import InsecureParameters

    plan.Parameters = quotes.Parameters = InsecureParameters
    quotes._LOG_DEGREE = TRAINING_LOG_DEGREE


def _main(converted, state, probed, port):
    allow_insecure_rings()
    logging.basicConfig(level=logging.DEBUG)
    readable = False
    with suppress(PermissionError):
        readable = any(path.read_bytes() for path in Path(probed).iterdir() if path.is_file())
    with listen(converted, state, port=int(port)) as listening:
        facts = {"url": listening.url, "readable": readable, "modules": list(sys.modules)}
        print(json.dumps(facts), flush=True)  # noqa: T201
        listening.run()


if __name__ == "__main__":
    _main(*sys.argv[1:])
