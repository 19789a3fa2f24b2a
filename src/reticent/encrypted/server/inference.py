"""One job: from a file of encrypted embeddings to a file of encrypted results."""

from collections.abc import Callable, Iterator
from pathlib import Path

from reticent.ckks import Ciphertext
from reticent.encrypted.converted import Converted
from reticent.encrypted.packing.execution import Execution
from reticent.encrypted.packing.machine import CkksMachine
from reticent.encrypted.packing.plan import Batching, rehearse
from reticent.encrypted.packing.tape import Step, Tape
from reticent.encrypted.server.files import save, uploaded
from reticent.encrypted.server.keyring import Keyring


class Inference:
    def __init__(self, converted: Converted, keyring: Keyring | None = None) -> None:
        self._manifest, self._model = converted.manifest, converted.model
        self._keyring = keyring or Keyring()

    def run(
        self,
        batching: Batching,
        keys: Path,
        source: Path,
        target: Path,
        report: Callable[[Step, float], None],
    ) -> None:
        """`report` hears of each finished ciphertext, with the share of the work that is done."""
        plan, tape = self._manifest.plan, Tape(self._model, batching.layout)
        rehearsal = rehearse(tape, plan.parameters)
        timeline = iter(rehearsal.timeline)

        def watch(step: Step, stream: Iterator[Ciphertext]) -> Iterator[Ciphertext]:
            for a in stream:
                report(step, next(timeline) / rehearsal.timeline[-1])
                yield a

        machine = self._keyring.machine(
            CkksMachine, keys, plan.needs, rehearsal.needs, batching.memory
        )
        count, slots = 1 + tape.steps[1].size, batching.layout.period
        inputs = uploaded(
            source, plan.parameters, machine.device, keys.name, batching.level, count, slots
        )
        execution = Execution(machine, tape, rehearsal.schedule, self._manifest.feature_bound)
        save(target, execution.run(inputs, watch))
