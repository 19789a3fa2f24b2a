"""Keep private data out of language models.

The jobs are imported on first use, so that `reticent --help` loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reticent.errors import InputError
from reticent.progress import Progress

if TYPE_CHECKING:
    from reticent.editing.erase import erase
    from reticent.extraction.extract import extract
    from reticent.lm.endpoint.address import Endpoint
    from reticent.membership.audit import audit
    from reticent.membership.callback import AuditCallback

__version__ = "0.1.0"
__all__ = ["AuditCallback", "Endpoint", "InputError", "Progress", "audit", "erase", "extract"]

_HOMES = {
    "AuditCallback": "reticent.membership.callback",
    "Endpoint": "reticent.lm.endpoint.address",
    "audit": "reticent.membership.audit",
    "erase": "reticent.editing.erase",
    "extract": "reticent.extraction.extract",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'reticent' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
