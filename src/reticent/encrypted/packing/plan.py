"""What encrypted inference will cost, found by dry runs before any key is made."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from reticent.ckks import KeyNeeds, ParameterError, Parameters
from reticent.ckks.scheme.keys import KeyName, Purpose
from reticent.encrypted.model.weights import Transformer
from reticent.encrypted.packing.dry import DryRun, Ghost, TooLargeError
from reticent.encrypted.packing.execution import Execution, witness_sizes
from reticent.encrypted.packing.layout import Layout, layouts_for
from reticent.encrypted.packing.schedule import Schedule, depth_of, schedule
from reticent.encrypted.packing.tape import Step, Tape
from reticent.errors import InputError

GIB = 2**30
_SCALE_BITS = 36  # the noise on an output stays far under a score's last decimal
_MOST_DIGITS = 4  # with more, keys and time grow so fast that a larger ring, or bootstrapping, wins
_PROCESS_BYTES = 2 * GIB  # Python, and the freed limbs that the engine keeps for reuse
_FRAMING_BYTES = 128  # more than a stored ciphertext or key has besides its limbs
_HEADER_BYTES = 2048
_SECONDS_PER_BYTE = 7.5e-9  # to check and unpack stored keys or ciphertexts, on one Zen 3 core


class Batching(BaseModel):
    """One way to pack texts, and what one batch then costs."""

    model_config = ConfigDict(frozen=True)

    layout: Layout
    level: int  # at which the client encrypts
    witnesses: list[int]  # the ciphertexts of each
    bootstraps: int  # ciphertexts
    seconds: float  # on one core; in a plan, with reading the keys and the upload
    memory: int  # of the server; this and the next two are bytes
    upload: int
    download: int


class Rehearsal(NamedTuple):
    batching: Batching
    needs: KeyNeeds
    schedule: Schedule
    timeline: list[float]  # the seconds after which each ciphertext of each step is ready


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True)

    ring: tuple[int, int, int, tuple[int, ...], tuple[int, ...]]  # the fields of Parameters
    keys: list[tuple[Purpose, int, int]]  # purpose, steps, level
    batchings: list[Batching] = Field(min_length=1)

    @cached_property
    def parameters(self) -> Parameters:
        """Checked for 128-bit security here, whoever made the plan."""
        return Parameters(*self.ring)

    @cached_property
    def needs(self) -> KeyNeeds:
        levels = {KeyName(purpose, steps): level for purpose, steps, level in self.keys}
        return KeyNeeds(self.parameters, levels)

    @property
    def key_bytes(self) -> int:
        return key_bytes(self.needs)

    def describe(self) -> str:
        parameters = self.parameters
        lines = [
            f"The plan for encrypted predictions, at 128-bit security (ring "
            f"2^{parameters.log_degree}, {parameters.top_level} levels).",
            f"The keys take {self.key_bytes / 1e6:,.0f} MB, and are uploaded once.",
            "texts a batch   time, 1 core   server memory     upload   download   bootstraps",
        ]
        lines += [
            f"{b.layout.rows:13,}{b.seconds:13,.0f} s{b.memory / GIB:12.1f} GiB"
            f"{b.upload / 1e6:8,.0f} MB{b.download / 1e6:8,.0f} MB{b.bootstraps:13,}"
            for b in self.batchings
        ]
        return "\n".join(lines)


def make_plan(
    model: Transformer, max_tokens: int, memory: float, parameters: Parameters | None = None
) -> Plan:
    """With every layout that fits in `memory` bytes. `model` holds numpy arrays."""
    parameters = parameters or _smallest_parameters(model, max_tokens)
    layouts = layouts_for(max_tokens, model.width, parameters.slots, not parameters.can_bootstrap)
    runs = list(_fitting(model, layouts, parameters, memory))
    needs = reduce(or_, (run.needs for run in runs), KeyNeeds(parameters, {}))
    # The server reads all the keys before it drops those that a job has no use for.
    loading = needs.memory_bytes + _PROCESS_BYTES
    if not runs or loading > memory:
        least = rehearse(Tape(model, layouts[0]), parameters).batching
        raise InputError(
            f"The server would need about {max(least.memory, loading) / GIB:.1f} GiB for this "
            f"model, and has {memory / GIB:.1f} GiB. Choose a smaller model or fewer "
            "--max-tokens, or give the memory of a larger server with --memory."
        )

    def served(batching: Batching) -> Batching:
        stored = needs.stored_bytes + batching.upload + batching.download
        seconds = round(batching.seconds + _SECONDS_PER_BYTE * stored, 1)
        memory = max(batching.memory, loading)
        return batching.model_copy(update={"seconds": seconds, "memory": memory})

    shape = parameters.log_degree, parameters.scale_bits, parameters.top_level
    return Plan(
        ring=(*shape, parameters.chain, parameters.special),
        keys=[(name.purpose, name.steps, level) for name, level in needs.levels.items()],
        batchings=[served(run.batching) for run in runs],
    )


def rehearse(tape: Tape, parameters: Parameters, memory: float = float("inf")) -> Rehearsal:
    placed, run = schedule(tape.steps, parameters.top_level), DryRun(parameters, memory)
    mask, embeddings = tape.steps[:2]
    level, count = max(placed.levels[mask], placed.levels[embeddings]), 1 + embeddings.size
    timeline: list[float] = []

    def watch(_: Step, stream: Iterator[Ghost]) -> Iterator[Ghost]:
        for a in stream:
            timeline.append(run.seconds)
            yield a

    inputs = (Ghost(run, level) for _ in range(count))
    results = Execution(run, tape, placed, 1).run(inputs, watch)

    batching = Batching(
        layout=tape.layout,
        level=level,
        witnesses=witness_sizes(tape),
        bootstraps=sum(step.size for step in placed.refreshed),
        seconds=round(run.seconds, 1),
        memory=server_bytes(run, run.needs),
        upload=file_bytes(parameters, [level] * count, fresh=True),
        download=file_bytes(parameters, [a.level for a in results]),
    )
    return Rehearsal(batching, run.needs, placed, timeline)


def key_bytes(needs: KeyNeeds) -> int:
    return needs.stored_bytes + _FRAMING_BYTES * len(needs.levels) + _HEADER_BYTES


def file_bytes(parameters: Parameters, levels: list[int], *, fresh: bool = False) -> int:
    """Of ciphertexts at these levels. A fresh one's second polynomial is only a seed."""
    polynomials = sum(parameters.stored_bytes(parameters.basis(level)) for level in levels)
    return (1 if fresh else 2) * polynomials + _FRAMING_BYTES * len(levels) + _HEADER_BYTES


def server_bytes(run: DryRun, needs: KeyNeeds) -> int:
    return run.peak + needs.memory_bytes + _PROCESS_BYTES


def _fitting(
    model: Transformer, layouts: list[Layout], parameters: Parameters, memory: float
) -> Iterator[Rehearsal]:
    for layout in layouts:
        with suppress(TooLargeError):
            run = rehearse(Tape(model, layout), parameters, memory)
            if run.batching.memory <= memory:
                yield run


def _smallest_parameters(model: Transformer, max_tokens: int) -> Parameters:
    for log_degree in (15, 16):
        single = layouts_for(max_tokens, model.width, 1 << log_degree - 1)[0]
        levels = depth_of(Tape(model, single).steps)
        with suppress(ParameterError):
            parameters = Parameters.levelled(levels, log_degree=log_degree, scale_bits=_SCALE_BITS)
            if len(parameters.digits(levels)) <= _MOST_DIGITS:
                return parameters
    return Parameters.bootstrapped()
