"""What the client and the server say to each other, besides keys and ciphertexts."""

import ipaddress
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from reticent.encrypted.training.quotes import Order, PredictionQuote, Quote

PREFIX = "/v1"
ID_PATTERN = r"^[0-9a-f]{32}$"  # of keys and jobs; the client draws them at random


class Offer(BaseModel):
    model: str  # the fingerprint
    rows: list[int]  # the sizes of batch for which the server has the memory
    ranks: int = 1  # how many batches it runs at once


class JobStatus(BaseModel):
    state: Literal["queued", "running", "done", "failed"]
    progress: float = 0
    ahead: int = 0  # jobs that run before it
    error: str | None = None


class RunStatus(BaseModel):
    id: str = Field(pattern=ID_PATTERN)
    order: Order
    quote: Quote
    state: Literal["waiting", "queued", "running", "done", "failed"]  # it waits to be started
    step: int  # those that are done
    missing: list[int]  # groups that are yet to be uploaded, the first thousand
    disk: int  # bytes in use
    error: str | None = None


class Runs(BaseModel):
    runs: list[Annotated[str, Field(pattern=ID_PATTERN)]]


class PredictionQuotes(BaseModel):
    quotes: list[PredictionQuote]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
