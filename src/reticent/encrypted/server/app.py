"""The HTTP interface. Every route needs a client's token, and sees only that client's files."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import FileResponse, JSONResponse

from reticent.ckks.storage.container import Kind
from reticent.encrypted.converted import PUBLIC_FILES, Converted
from reticent.encrypted.packing.plan import key_bytes
from reticent.encrypted.protocol import ID_PATTERN, PREFIX, JobStatus, Offer
from reticent.encrypted.server.guards import (
    Id,
    finished,
    require_keys,
    require_model,
    require_place,
)
from reticent.encrypted.server.state import Account, Job, State
from reticent.encrypted.server.tasks import explained
from reticent.encrypted.server.training import offered
from reticent.encrypted.server.training_routes import training_routes
from reticent.encrypted.server.uploads import Uploads
from reticent.encrypted.server.worker import Worker
from reticent.encrypted.training.packed.machine import training_keys
from reticent.encrypted.training.quotes import training_parameters


def create_app(converted: Converted, state: State, worker: Worker) -> FastAPI:
    plan = converted.manifest.plan
    uploads = Uploads()

    def authenticated(authorization: Annotated[str, Header()] = "") -> Account:
        if account := state.authenticate(authorization.removeprefix("Bearer ")):
            return account
        refusal = "The token is wrong or missing. Ask the server's owner for one."
        raise HTTPException(401, refusal, {"WWW-Authenticate": "Bearer"})

    def same_model(model: str) -> None:
        require_model(converted, model)

    client = Depends(authenticated)
    routes = APIRouter(prefix=PREFIX, dependencies=[client])

    @routes.get("/model")
    def offer() -> Offer:
        return Offer(
            model=converted.fingerprint, rows=list(worker.batchings), ranks=worker.links.size
        )

    @routes.get("/model/{name}")
    def model_file(name: str) -> FileResponse:
        if name not in PUBLIC_FILES:
            raise HTTPException(404, f"A client can have {', '.join(PUBLIC_FILES)}.")
        return FileResponse(converted.folder / name)

    @routes.get("/keys/{key_id}", status_code=204)
    def has_keys(key_id: Id, account: Account = client) -> None:
        require_keys(account, key_id)

    @routes.put("/keys/{key_id}", status_code=204, dependencies=[Depends(same_model)])
    async def put_keys(
        key_id: Id, request: Request, training: bool = False, account: Account = client
    ) -> None:
        needs = training_keys(training_parameters()) if training else plan.needs
        expected = needs.parameters, Kind.EVALUATION_KEYS, key_id, key_bytes(needs)
        async with uploads.received(request, account, *expected) as upload:
            upload.replace(account.keys(key_id))
        account.make_room()

    @routes.put("/jobs/{job_id}", status_code=202, dependencies=[Depends(same_model)])
    async def put_job(
        job_id: Id,
        keys: Annotated[str, Query(pattern=ID_PATTERN)],
        rows: int,
        request: Request,
        adapter: Annotated[str | None, Query(pattern=ID_PATTERN)] = None,
        account: Account = client,
    ) -> JobStatus:
        parameters = training_parameters() if adapter else plan.parameters
        limits = {size: batching.upload for size, batching in worker.batchings.items()}
        if adapter:
            run = finished(account, adapter, converted)
            quotes = await asyncio.to_thread(offered, converted, run, worker.memory)
            limits = {quote.layout.rows: quote.upload for quote in quotes}
        if rows not in limits:
            raise HTTPException(400, f"A batch must have one of {list(limits)} rows.")
        require_keys(account, keys)
        require_place(account, job_id)
        expected = parameters, Kind.CIPHERTEXTS, keys, limits[rows]
        async with uploads.received(request, account, *expected) as upload:
            model, now = converted.fingerprint, time.time()
            job = Job(model=model, keys=keys, rows=rows, received=now, adapter=adapter)
            worker.submit(account, job_id, job, upload)
        return job_status(job_id, account)

    @routes.get("/jobs/{job_id}")
    def job_status(job_id: Id, account: Account = client) -> JobStatus:
        if status := worker.status(account, job_id):
            return status
        raise HTTPException(404, "The server doesn't have this job. Send it again.")

    @routes.get("/jobs/{job_id}/result")
    def job_result(job_id: Id, account: Account = client) -> FileResponse:
        if job_status(job_id, account).state != "done" or account.run(job_id):
            raise HTTPException(409, "The job has no result. Ask for its status.")
        return FileResponse(account.file(job_id, "result"))

    @routes.delete("/jobs/{job_id}", status_code=204)
    def delete_job(job_id: Id, account: Account = client) -> None:
        worker.delete(account, job_id)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with worker:
            yield

    app = FastAPI(
        lifespan=lifespan,
        openapi_url=None,
        exception_handlers={OSError: _disk_failure},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    routes.include_router(training_routes(converted, worker, uploads, client))
    app.include_router(routes)
    return app


async def _disk_failure(_: Request, failure: OSError) -> JSONResponse:
    return JSONResponse({"detail": explained(failure, "A request")}, 507)
