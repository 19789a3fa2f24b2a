"""Servers on loopback, for the features that go over HTTP."""

import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from reticent.lm.loading import open_checkpoint
from tests.served import MockServer


@contextmanager
def completions(model):
    """The tests' plain OpenAI-compatible server, which runs one request at a time."""
    answer = MockServer(open_checkpoint(model).load())

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def reply(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            response = answer(httpx.Request(self.command, self.path, content=content))
            self.send_response_only(response.status_code)
            self.send_header("Content-Length", len(response.content))
            self.end_headers()
            self.wfile.write(response.content)

        do_GET = do_POST = reply

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


@contextmanager
def ciphertexts(converted, state):
    line = [sys.executable, "-m", "reticent", "encrypted", "serve", converted, "--port", "0"]
    with subprocess.Popen([*line, "--state", state], stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"http://[\d.:]+\d", line) for line in server.stderr)
            url = next(filter(None, found))[0]
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield url
        finally:
            server.terminate()
