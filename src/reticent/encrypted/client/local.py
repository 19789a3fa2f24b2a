"""A server on this machine, for a client that names none."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reticent.encrypted.client.connection import Connection, GoneError
from reticent.errors import InputError

_PROGRAM = "reticent.encrypted.server"


@contextmanager
def local_server(converted: Path, keys: Path) -> Iterator[Connection]:
    """Its state lasts, in KEYS.server, so that keys are uploaded once and jobs resume."""
    state = f"{keys.resolve()}.server"
    command = [sys.executable, "-P", "-m", _PROGRAM, str(converted), state]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        if not (line := child.stdout.readline()):
            raise ConnectionError("The local server ended before it was ready")
        started = json.loads(line)
        if "error" in started:
            raise InputError(started["error"])
        try:
            with Connection(started["url"], started["token"], patience=0) as connection:
                yield connection
        except GoneError:
            raise ConnectionError("The local server died, perhaps for lack of memory") from None
