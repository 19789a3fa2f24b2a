"""A run, step after step, with a checkpoint after each. Every rank takes some of the shards."""

import io
from collections.abc import Iterator

from reticent.ckks import read_ciphertexts
from reticent.encrypted.server.files import save
from reticent.encrypted.server.tasks import Links, Task, answer
from reticent.encrypted.server.training import Ciphertexts, Training


def train(training: Training, task: Task, links: Links) -> Iterator[None]:
    """Yields between steps. No step is random, so a run that resumes ends with the same bits."""
    run, trainer = training.run, training.trainer
    order, first = run.record.order, run.step
    ends = {window[-1]: number for number, window in enumerate(order.windows)}
    state, unreported = training.resume(first) if first < order.steps else ([], [])
    for step in range(first, order.steps):
        state, report = trainer.update(state, _gradients(training, state, step, task, links), step)
        unreported = trainer.added([unreported, report]) if unreported else report
        if step in ends:
            save(run.report(ends[step]), unreported)
            unreported = []
        if step + 1 == order.steps:
            save(run.adapter, state[: trainer.operations.store.size])
            break
        save(run.data("step", step + 1), state + unreported)
        run.data("step", step).unlink()
        yield
    run.tidy()


def _gradients(
    training: Training, state: Ciphertexts, step: int, task: Task, links: Links
) -> list[Ciphertexts]:
    shards = range(training.run.record.quote.shards)
    helpers = range(1, min(links.size, len(shards)))
    for rank in helpers:
        share = {"step": step, "shards": list(shards[rank :: links.size])}
        links.send(rank, task.model_copy(update=share).model_dump_json().encode())
    try:
        own = training.gradient(state, step, shards[:: links.size])
    finally:  # or a late reply would pass for that to the next task
        replies = [links.receive(rank) for rank in helpers]
    files = (io.BytesIO(answer(reply)) for reply in replies)
    return [own, *(list(read_ciphertexts(file, training.parameters)) for file in files)]
