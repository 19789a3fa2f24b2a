"""The HTTP interface of training runs."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import FileResponse
from pydantic import Field

from reticent.ckks.storage.container import Kind
from reticent.encrypted.converted import Converted
from reticent.encrypted.packing.plan import key_bytes
from reticent.encrypted.protocol import ID_PATTERN, PredictionQuotes, Runs, RunStatus
from reticent.encrypted.server.guards import (
    Id,
    finished,
    found,
    require_keys,
    require_model,
    require_place,
)
from reticent.encrypted.server.runs import Run, RunRecord
from reticent.encrypted.server.state import MAX_RUNS, Account, Job
from reticent.encrypted.server.training import offered
from reticent.encrypted.server.uploads import Uploads
from reticent.encrypted.server.worker import Worker
from reticent.encrypted.stored import require_disk
from reticent.encrypted.training.packed.machine import training_keys
from reticent.encrypted.training.quotes import Order, Quote, quote, training_parameters
from reticent.errors import InputError

_MOST_LISTED = 1000


class _Ordered(Order):
    model: str
    keys: str = Field(pattern=ID_PATTERN)


def training_routes(
    converted: Converted, worker: Worker, uploads: Uploads, client: Any
) -> APIRouter:
    """`client` is the dependency that gives the caller's account."""
    routes = APIRouter(prefix="/runs")

    def affordable(order: Order, account: Account, key_id: str) -> Quote:
        tokens, ranks = converted.embedder.max_tokens, worker.links.size
        try:
            cost = quote(converted.model, tokens, order, worker.memory, ranks)
            # An upload is taken only if twice its size is free.
            needed = cost.disk + cost.upload
            if not account.keys(key_id).exists():
                needed += 2 * key_bytes(training_keys(training_parameters()))
            require_disk(needed, account.folder, "On the server, this run")
        except InputError as refusal:
            raise HTTPException(507, str(refusal)) from None
        return cost

    @routes.get("")
    def runs(account: Account = client) -> Runs:
        return Runs(runs=list(account.runs()))

    @routes.put("/{run_id}")
    def put_run(
        run_id: Id, asked: Annotated[_Ordered, Query()], account: Account = client
    ) -> RunStatus:
        require_model(converted, asked.model)
        if not account.run(run_id):
            if len(account.runs()) >= MAX_RUNS:
                raise HTTPException(429, f"A client may have {MAX_RUNS} adapters. Delete one.")
            if asked.batches > asked.steps:
                raise HTTPException(400, "There are more batches than steps.")
            order = Order(**asked.model_dump(exclude={"model", "keys"}))
            cost = affordable(order, account, asked.keys)
            record = RunRecord(model=asked.model, keys=asked.keys, order=order, quote=cost)
            Run.create(account.run_folder(run_id), record)
        return status(run_id, account)

    @routes.get("/{run_id}")
    def status(run_id: Id, account: Account = client) -> RunStatus:
        run, job = found(account, run_id), worker.status(account, run_id)
        step, order = run.step, run.record.order
        running = job is not None and job.state == "running"
        done = step == order.steps and not running  # only then are the examples gone
        return RunStatus(
            id=run_id,
            order=order,
            quote=run.record.quote,
            state="done" if done else job.state if job else "waiting",
            step=step,
            missing=[] if running else run.missing[:_MOST_LISTED],
            disk=run.disk,
            error=job.error if job else None,
        )

    @routes.put("/{run_id}/groups/{number}", status_code=204)
    async def put_group(
        run_id: Id, number: int, request: Request, account: Account = client
    ) -> None:
        run = found(account, run_id)
        keys, cost = run.record.keys, run.record.quote
        if not 0 <= number < cost.groups:
            raise HTTPException(404, f"The run has {cost.groups} groups, counted from 0.")
        expected = training_parameters(), Kind.CIPHERTEXTS, keys, cost.upload
        async with uploads.received(request, account, *expected) as upload:
            if number in found(account, run_id).missing:
                upload.replace(run.data("group", number))

    @routes.put("/{run_id}/start", status_code=202)
    def start(run_id: Id, account: Account = client) -> RunStatus:
        run = found(account, run_id)
        if run.missing:
            raise HTTPException(409, f"Group {run.missing[0]} is yet to be uploaded.")
        if status(run_id, account).state in ("waiting", "failed"):
            require_keys(account, run.record.keys)
            require_place(account, run_id)
            model, keys, rows = run.record.model, run.record.keys, run.record.order.batch
            job = Job(model=model, keys=keys, rows=rows, received=time.time(), trains=True)
            worker.submit(account, run_id, job)
        return status(run_id, account)

    @routes.get("/{run_id}/reports/{window}")
    def report(run_id: Id, window: int, account: Account = client) -> FileResponse:
        if not (path := found(account, run_id).report(window)).exists():
            raise HTTPException(409, "The run has no such report yet. Ask for its status.")
        return FileResponse(path)

    @routes.get("/{run_id}/predictions")
    def predictions(run_id: Id, account: Account = client) -> PredictionQuotes:
        run = finished(account, run_id, converted)
        return PredictionQuotes(quotes=offered(converted, run, worker.memory))

    @routes.delete("/{run_id}", status_code=204)
    def delete(run_id: Id, account: Account = client) -> None:
        worker.delete_run(account, run_id)

    return routes
