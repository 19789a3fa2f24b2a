"""The last job's keys, kept in memory since reading them takes seconds."""

import gc
import logging
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from reticent.ckks import CkksError, Evaluator, KeyNeeds, best_device, read_evaluation_keys
from reticent.encrypted.packing.machine import CkksMachine
from reticent.errors import InputError

M = TypeVar("M", bound=CkksMachine)
_log = logging.getLogger("reticent.server")


class Keyring:
    def __init__(self) -> None:
        self._held: tuple[Path, KeyNeeds, CkksMachine] | None = None

    def machine(
        self, kind: type[M], path: Path, promised: KeyNeeds, needs: KeyNeeds, memory: int
    ) -> M:
        """With the keys in `needs`, from a file that must hold all those `promised`.

        It is on a GPU, if one has `memory` bytes free.
        """
        if self._held and self._held[:2] == (path, needs) and isinstance(self._held[2], kind):
            return self._held[2]
        self._held = None
        gc.collect()  # there is no room for two sets, and a run refers to itself
        try:
            with path.open("rb") as file:
                keys = read_evaluation_keys(file, needs.parameters)
            keys.require(promised | needs)
        except FileNotFoundError:
            raise InputError("The keys are no longer on the server. Run it again.") from None
        except CkksError as error:
            path.unlink(missing_ok=True)  # so that the client uploads them again
            raise InputError(
                f"The uploaded keys can't be used, and were removed. {error}"
            ) from None
        used = {name: keys.switching[name] for name in needs.levels}
        machine = kind(Evaluator(replace(keys, switching=used), best_device(memory)))
        _log.info("The keys are on the %s.", "GPU" if machine.device == "cuda" else "CPU")
        self._held = path, needs, machine
        return machine
