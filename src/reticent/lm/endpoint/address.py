"""Where an endpoint is, and what may be sent to it."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from reticent.errors import InputError

if TYPE_CHECKING:
    import httpx

KEY_VARIABLE = "RETICENT_API_KEY"
MOST_CONCURRENCY = 256


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible server. `key` defaults to `$RETICENT_API_KEY`."""

    url: str
    model: str | None = None  # the served model's name; needed if the server has several
    key: str | None = field(default=None, repr=False)
    allow_remote: bool = False
    concurrency: int = 8
    max_queries: int | None = None  # requests in one run, retries included
    transport: "httpx.BaseTransport | None" = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            valid = is_url(self.url) and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        # These messages leave the address out, since it may hold a key.
        if not valid or re.search(r"[\\\s]", self.url):
            raise InputError("The endpoint's address must look like http://localhost:8000/v1.")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise InputError(
                "The endpoint's address may hold no password or query, which would reach logs. "
                f"Put the key in ${KEY_VARIABLE}."
            )
        if not (self.local or self.allow_remote):
            raise InputError(
                f"{parts.hostname} is not this machine, and it would be sent your private text. "
                "If its operator may see that, pass --allow-remote."
            )
        if not re.fullmatch("[!-~]*", self.secret):
            raise InputError("The API key holds a space or a character that a header can't carry.")
        if not 1 <= self.concurrency <= MOST_CONCURRENCY:
            raise InputError(f"--concurrency must be from 1 to {MOST_CONCURRENCY}.")
        if self.max_queries is not None and self.max_queries < 1:
            raise InputError("--max-queries must be at least 1.")

    @property
    def secret(self) -> str:
        return (os.environ.get(KEY_VARIABLE, "") if self.key is None else self.key).strip()

    @property
    def root(self) -> str:
        """What comes before `/completions`."""
        root = re.sub(r"(/chat)?/completions$", "", self.url.rstrip("/"))
        return root if urlsplit(root).path else f"{root}/v1"

    @property
    def local(self) -> bool:
        """By the address alone: a name that resolves to this machine now may not do so later."""
        host = urlsplit(self.url).hostname or ""
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return host == "localhost"
        return address.is_loopback or address.is_unspecified


def is_url(name: object) -> bool:
    return isinstance(name, str) and name.lower().startswith(("http://", "https://"))
