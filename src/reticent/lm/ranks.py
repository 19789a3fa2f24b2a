"""Work shared between the processes that `torchrun` or `accelerate launch` started.

Every rank runs the whole job, and they part only inside `Ranks.split`. The units of work don't
depend on the number of ranks, so neither do the results. A lone process imports no torch here.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from reticent.errors import InputError
from reticent.files.outputs import check_free
from reticent.progress import SILENT, Progress

if TYPE_CHECKING:
    from torch import Tensor

    from reticent.lm.gloo import Group

T = TypeVar("T")
Tensors = dict[str, "Tensor"]


@dataclass(frozen=True)
class Ranks:
    group: "Group | None" = None

    @property
    def rank(self) -> int:
        return self.group.rank if self.group else 0

    @property
    def size(self) -> int:
        return self.group.size if self.group else 1

    def own_output(self, out: str | os.PathLike[str] | None) -> Path | None:
        """`out`, checked to be free, for the first rank. The others write no report."""
        if out is None or self.rank:
            return None
        check_free(out)
        return Path(out)

    def split(
        self,
        units: Sequence[T],
        compute: Callable[[T], Tensors],
        progress: Progress = SILENT,
        stage: str = "",
    ) -> list[Tensors]:
        """Every unit's result, each computed by one rank. `compute` must not split again."""
        indices = range(self.rank, len(units), self.size)
        own = {index: compute(units[index]) for index in progress.track(stage, indices)}
        if not self.group:
            return list(own.values())
        flat = {f"{index} {name}": own[index][name] for index in own for name in own[index]}
        results: list[Tensors] = [{} for _ in units]
        for label, tensor in self.group.pool(flat).items():
            index, _, name = label.partition(" ")
            results[int(index)][name] = tensor
        return results

    def agree(self, what: str, *values: object) -> None:
        """Refuse to mix the work of ranks whose `values` differ."""
        if not self.group:
            return
        digests = self.group.exchange(hashlib.sha256(repr(values).encode()).digest())
        if odd := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
            raise InputError(
                f"Ranks 0 and {odd[0]} differ in their {what}. Start the same command everywhere, "
                "on the same files and the same kind of hardware."
            )


ALONE = Ranks()


@contextmanager
def joined(wanted: bool) -> Iterator[Ranks]:
    """The launcher's ranks, if they are `wanted` and there are any."""
    if not wanted or not (_launched() or _started()):
        yield ALONE
        return
    from reticent.lm.gloo import connected

    with connected() as group:
        yield Ranks(group)


def _launched() -> bool:
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def _started() -> bool:
    """Whether the caller's program has a process group, for which it must have imported torch."""
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())
