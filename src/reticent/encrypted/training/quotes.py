"""What a run, or a prediction with its adapter, will cost: found by dry runs before any upload."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import repeat

from pydantic import BaseModel, ConfigDict, Field

from reticent.ckks import Parameters
from reticent.encrypted.model.ranges import Range, ranges_of
from reticent.encrypted.model.weights import Transformer
from reticent.encrypted.packing.dry import Ghost
from reticent.encrypted.packing.execution import witness_sizes
from reticent.encrypted.packing.layout import Layout
from reticent.encrypted.packing.plan import GIB, file_bytes, server_bytes
from reticent.encrypted.training.course import Course
from reticent.encrypted.training.graph.network import ACTIVATION_REACH
from reticent.encrypted.training.packed.frozen import group_layout
from reticent.encrypted.training.packed.machine import KEPT_LIMBS, DryTraining, training_keys
from reticent.encrypted.training.recipe import Recipe
from reticent.encrypted.training.trainer import Programs, Trainer, shard_layout
from reticent.errors import InputError

MAX_OUTPUTS = 64
_LOG_DEGREE = 16
_LEAST_LANES = 8  # with fewer, a larger batch takes more memory and saves no time
_HARMLESS = 4  # times its reach, an activation still leaves the other rows alone


class Order(Recipe):
    """A recipe, and all else that the server learns of a run."""

    outputs: int = Field(ge=1, le=MAX_OUTPUTS)
    batches: int = Field(ge=1, le=100_000)  # different ones; step s takes batch s modulo these


class Packing(BaseModel):
    """How the client packs a group of shards, and what one group then costs."""

    model_config = ConfigDict(frozen=True)

    shard: Layout
    group: int  # shards
    width: int  # with padding
    frozen: int  # layers
    ciphertexts: int
    upload: int  # this and `memory` are bytes
    memory: int
    seconds: float  # on one core


class Quote(Packing):
    """Group g × shards + s holds shard s of so many batches, from batch g × group on."""

    shards: int  # in a batch
    groups: int
    step_seconds: float
    bootstraps: int  # in a step
    disk: int
    ranges: tuple[str, ...]  # the names of a report's tallies
    report: int  # bytes


class PredictionQuote(Packing):
    ranges: list[Range]
    witnesses: list[int]  # the ciphertexts of each: the frozen layers', then those of one shard
    below: int  # how many of the ranges are the frozen layers'
    download: int

    @property
    def layout(self) -> Layout:
        return group_layout(self.shard, self.group)


def training_parameters() -> Parameters:
    """The same for every model."""
    return _bootstrapped(Parameters, _LOG_DEGREE)


def programs_for(model: Transformer, tokens: int, order: Order, rows: int) -> Programs:
    course, parameters = Course(model, tokens, order.outputs, order), training_parameters()
    layout = shard_layout(course, rows, parameters.slots)
    return Programs(course, layout, parameters, order.steps / order.batches)


def quote(model: Transformer, tokens: int, order: Order, memory: float, ranks: int) -> Quote:
    """With the largest shards that fit in `memory` bytes, and one or more for each rank."""
    most = training_parameters().slots // (_LEAST_LANES << (tokens - 1).bit_length())
    rows = max(1, min(most, order.batch >> (ranks - 1).bit_length()))
    while True:
        programs = programs_for(model, tokens, order, rows)
        groups = [g for g in _groups(programs) if g < 2 * order.batches]
        quotes = [_quote(programs, order, group) for group in groups[-3:]]
        if fitting := [q for q in quotes if q.memory <= memory]:
            return min(fitting, key=lambda q: q.groups * q.seconds)
        if rows == 1:
            raise InputError(
                f"This run needs {min(q.memory for q in quotes) / GIB:.1f} GiB of the server's "
                f"memory, and it has {memory / GIB:.1f} GiB. Use a larger server."
            )
        rows //= 2


def prediction_quotes(
    programs: Programs, activation_limits: list[float], memory: float
) -> list[PredictionQuote]:
    quotes = (_prediction(programs, activation_limits, group) for group in _groups(programs))
    return [q for q in quotes if q.memory <= memory]


def prediction_timeline(programs: Programs, group: int) -> list[float]:
    """The share of a prediction's time that has passed when each of its operations begins."""
    _, machine, upload = _rehearsal(programs)
    seconds = []

    def around(_: str) -> AbstractContextManager[None]:
        seconds.append(machine.seconds)
        return nullcontext()

    _predicted_levels(Trainer(programs, machine, around), upload, group)
    return [passed / machine.seconds for passed in seconds]


def _groups(programs: Programs) -> list[int]:
    lanes = programs.layout.lanes if programs.course.frozen else 1
    return [1 << bits for bits in range(lanes.bit_length())]


def _quote(programs: Programs, order: Order, group: int) -> Quote:
    parameters, shards = programs.parameters, order.batch // programs.layout.rows
    trainer, machine, upload = _rehearsal(programs)
    state = trainer.start(next(upload))
    prepared = trainer.prepare(upload, group, 1)
    shard = next(prepared)
    seconds, machine.seconds = machine.seconds, 0
    if next(prepared, None):  # the frozen layers have run, so each further shard costs only this
        seconds += (group - 1) * machine.seconds

    machine.seconds = machine.bootstraps = 0
    gradient = trainer.gradient(state, shard)
    machine.seconds, machine.bootstraps = shards * machine.seconds, shards * machine.bootstraps
    state, report = trainer.update(state, [gradient], 0)

    def stored(ghosts: list[Ghost]) -> int:
        return file_bytes(parameters, [a.level for a in ghosts])

    packing = _packing(programs, machine, group, 1 + order.outputs, seconds)
    groups = shards * -(-order.batches // group)
    # A shard is kept if it serves again, or if its group has to make way for other work.
    kept = shards * min(order.batches, order.steps - order.batches + group)
    records = len(order.windows) * stored(report) + 2 * stored(state + report)
    return Quote(
        **dict(packing),
        shards=shards,
        groups=groups,
        step_seconds=round(machine.seconds, 1),
        bootstraps=machine.bootstraps,
        disk=groups * packing.upload + kept * stored(shard) + records,
        ranges=programs.course.tallied,
        report=stored(report),
    )


def _prediction(programs: Programs, activation_limits: list[float], group: int) -> PredictionQuote:
    course, program = programs.course, programs.prediction
    trainer, machine, upload = _rehearsal(programs)
    levels = _predicted_levels(trainer, upload, group)
    frozen = programs.frozen(program, group)
    below = witness_sizes(frozen.tape) if frozen else []
    ranges = ranges_of([layer.squarings for layer in course.model.layers], activation_limits)
    for index in range(len(below) + 1, len(ranges), 2):
        reach = ACTIVATION_REACH
        ranges[index] = Range(ranges[index].name, "largest", reach, _HARMLESS * reach)
    return PredictionQuote(
        **dict(_packing(programs, machine, group, 1, machine.seconds)),
        ranges=ranges,
        witnesses=below + [program.sizes[watch.node] for watch in course.network.watches],
        below=len(below),
        download=file_bytes(programs.parameters, levels),
    )


def _predicted_levels(trainer: Trainer[Ghost], upload: Iterator[Ghost], group: int) -> list[int]:
    stored = [next(upload)] * trainer.operations.store.size
    return [a.level for a in trainer.predict(stored, upload, group, 1)]


def _rehearsal(programs: Programs) -> tuple[Trainer[Ghost], DryTraining, Iterator[Ghost]]:
    machine, parameters = DryTraining(programs.parameters), programs.parameters
    machine.hold(8 * KEPT_LIMBS * parameters.degree)
    machine.refresh([], 1)  # its tables are held throughout
    machine.seconds = 0
    upload = (Ghost(machine, level) for level in repeat(parameters.top_level))
    return Trainer(programs, machine), machine, upload


def _packing(
    programs: Programs, machine: DryTraining, group: int, extras: int, seconds: float
) -> Packing:
    course, parameters = programs.course, programs.parameters
    count = bool(course.frozen) + group * (course.model.width // programs.layout.lanes + extras)
    return Packing(
        shard=programs.layout,
        group=group,
        width=course.model.width,
        frozen=len(course.frozen),
        ciphertexts=count,
        upload=file_bytes(parameters, [parameters.top_level] * count, fresh=True),
        memory=server_bytes(machine, training_keys(parameters)),
        seconds=round(seconds, 1),
    )


@cache
def _bootstrapped(kind: type[Parameters], log_degree: int) -> Parameters:
    return kind.bootstrapped(10, log_degree=log_degree, digits=2)
