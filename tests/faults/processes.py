"""Commands in processes of their own, which share the slow imports."""

import hashlib
import logging
import multiprocessing
import os
import resource
import signal
import warnings
from dataclasses import dataclass

import torch

from reticent.cli.main import app
from reticent.cli.terminal import TerminalProgress
from reticent.files.work import WorkFolder
from reticent.lm import scoring
from reticent.report import writing

MARK = "\x1ecomputed "
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        __name__,
        "reticent.editing.running",
        "reticent.extraction.running",
        "sklearn.ensemble",
        "matplotlib.backends.backend_svg",
        "transformers.models.gpt2.modeling_gpt2",
    ]
)


@dataclass(frozen=True)
class Run:
    status: int
    output: str  # standard output and error, with every warning and log message
    computed: list  # what it added to the work folder


def run(folder, arguments, kill_at=None, file_limit=None):
    """`kill_at` is a stage's first words and a step, or "report" for the middle of the output."""
    reader, writer = _context.Pipe(duplex=False)
    given = writer, folder, list(map(str, arguments)), kill_at, file_limit
    process = _context.Process(target=_command, args=given)
    process.start()
    writer.close()
    with reader, open(reader.fileno(), closefd=False) as stream:
        lines = list(stream)
    process.join()
    computed = [line for line in lines if line.startswith(MARK)]
    return Run(process.exitcode, "".join(x for x in lines if not x.startswith(MARK)), computed)


def _command(writer, folder, arguments, kill_at, file_limit):
    for stream in (1, 2):
        os.dup2(writer.fileno(), stream)
    os.chdir(folder)
    warnings.simplefilter("always")
    logging.basicConfig(level=logging.INFO)
    torch.set_num_threads(1)
    scoring.has_fast_bfloat16 = lambda device: False
    cached, advance = WorkFolder.cached, TerminalProgress.advance

    def die(*_, **__):
        os.kill(os.getpid(), signal.SIGKILL)

    def counting(self, key, compute):
        def counted():
            tensors = compute()
            os.write(2, f"{MARK}{hashlib.sha256(repr(key).encode()).hexdigest()}\n".encode())
            return tensors

        return cached(self, key, counted)

    def mortal(self, stage, done, total):
        if stage.startswith(kill_at[0]) and done == kill_at[1]:
            die()
        advance(self, stage, done, total)

    WorkFolder.cached = counting
    if kill_at == "report":
        writing.jinja2.PackageLoader = die  # between report.json and report.html
    elif kill_at:
        TerminalProgress.advance = mortal
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    app(arguments)
