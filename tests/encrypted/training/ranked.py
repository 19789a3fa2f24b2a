"""Servers of several ranks, on an insecure ring. As a program: one of the ranks."""

import logging
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from reticent.encrypted import serve
from reticent.progress import Progress
from tests.encrypted.serving import allow_insecure_rings
from tests.launching import meeting


@contextmanager
def two_ranks(converted, state, logs):
    """Each rank's log is named for it."""
    shared = meeting() | {"NUMBA_NUM_THREADS": "1"}
    with ExitStack() as stack:
        processes = []
        for rank in "01":
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, converted, state],
                env=os.environ | shared | {"RANK": rank},
                stdout=subprocess.PIPE,
                stderr=stack.enter_context((logs / rank).open("wb")),
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes, processes[0].stdout.readline().split()[2].rstrip(",")


class _Printing(Progress):
    def note(self, message):
        print(message, flush=True)  # noqa: T201


if __name__ == "__main__":
    allow_insecure_rings()
    logging.basicConfig(level=logging.INFO)
    serve(*sys.argv[1:], port=0, progress=_Printing())
