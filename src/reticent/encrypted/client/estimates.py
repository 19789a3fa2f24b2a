"""What the user is told of long work before it starts."""

from collections.abc import Sequence

from reticent.encrypted.packing.plan import GIB, Batching
from reticent.encrypted.training.quotes import PredictionQuote, Quote


def of_prediction(rows: int, batches: Sequence[Batching | PredictionQuote]) -> str:
    seconds, upload = sum(b.seconds for b in batches), sum(b.upload for b in batches)
    return (
        f"{counted(rows, 'row', 'rows')} in {counted(len(batches), 'batch', 'batches')}: "
        f"the upload is {_size(upload)}, and the server needs about {_time(seconds)} on one core."
    )


def of_run(quote: Quote, steps: int) -> str:
    preparing = quote.groups * quote.seconds
    return (
        f"The run takes about {_time(preparing + steps * quote.step_seconds)} on one core: "
        f"{_time(preparing)} to prepare the examples, and {_time(quote.step_seconds)} a step. "
        f"The server needs {quote.memory / GIB:.1f} GiB of memory and {_size(quote.disk)} of disk. "
        f"The upload is {_size(quote.groups * quote.upload)}."
    )


def counted(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def _time(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _size(size: int) -> str:
    return f"{max(size / 1e6, 1):.0f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"
