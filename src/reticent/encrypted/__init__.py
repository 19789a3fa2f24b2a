"""Classify, and train on, text that the server never sees.

Each name is imported on first use, so that a server loads neither torch nor the secret key.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reticent.encrypted.client.client import Client
    from reticent.encrypted.client.fetching import fetch
    from reticent.encrypted.client.keys import keygen
    from reticent.encrypted.conversion.convert import convert
    from reticent.encrypted.converted import Converted
    from reticent.encrypted.lessons import Adapter
    from reticent.encrypted.predictions import Prediction
    from reticent.encrypted.server.serving import serve
    from reticent.encrypted.server.state import issue_token
    from reticent.encrypted.simulation import Simulated, simulate, simulate_training

__all__ = [
    "Adapter",
    "Client",
    "Converted",
    "Prediction",
    "Simulated",
    "convert",
    "fetch",
    "issue_token",
    "keygen",
    "serve",
    "simulate",
    "simulate_training",
]

_HOMES = {
    "Adapter": "lessons",
    "Client": "client.client",
    "Converted": "converted",
    "Prediction": "predictions",
    "Simulated": "simulation",
    "convert": "conversion.convert",
    "fetch": "client.fetching",
    "issue_token": "server.state",
    "keygen": "client.keys",
    "serve": "server.serving",
    "simulate": "simulation",
    "simulate_training": "simulation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
