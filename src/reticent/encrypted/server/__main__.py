"""The server as a client's child: `python -m reticent.encrypted.server CONVERTED STATE`.

It prints a line of JSON with its address and a token, and lives until its input is closed.
"""

import json
import os
import sys
import threading
from contextlib import suppress

from reticent.encrypted.server.serving import listen
from reticent.encrypted.server.state import issue_token
from reticent.errors import InputError


def main(converted: str, state: str) -> None:
    try:
        with suppress(KeyboardInterrupt), listen(converted, state, private=True) as listening:

            def follow_parent() -> None:
                os.read(sys.stdin.fileno(), 1)
                listening.stop()

            threading.Thread(target=follow_parent, daemon=True).start()
            _tell(url=listening.url, token=issue_token(state, "local", replace=True))
            listening.run()
    except InputError as error:
        _tell(error=str(error))
    except OSError as error:
        _tell(error=f"The local server can't use {state} ({error.strerror}).")


def _tell(**fields: str) -> None:
    with suppress(BrokenPipeError):  # the client was killed meanwhile
        os.write(sys.stdout.fileno(), json.dumps(fields).encode() + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
