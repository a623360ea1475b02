"""A FastAPI application over the lab's jobs: `apart` only dispatches, `together` also works."""

from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Request
from lab.journal import note
from lab.models import Step
from lab.wiring import Jobs, SyncJobs
from lab.wiring.worker import running

from forj.integrations.fastapi import JobsDependency, lifespan

get_jobs = JobsDependency(Jobs)
get_sync_jobs = JobsDependency(SyncJobs)
router = APIRouter()


@router.post("/async")
async def dispatch(step: Step, jobs: Annotated[Jobs, Depends(get_jobs)]) -> str:
    return (await jobs.step_async.dispatch(step)).id


@router.post("/sync")
def dispatch_sync(step: Step, jobs: Annotated[SyncJobs, Depends(get_sync_jobs)]) -> str:
    return jobs.step_sync.dispatch(step).id


@router.get("/greeting")
async def greet(request: Request) -> str:
    return request.state.greeting


@asynccontextmanager
async def own(app):
    note("own lifespan starts")
    try:
        yield {"greeting": "hello"}
    finally:
        note("own lifespan ends")


def create(**options):
    app = FastAPI(lifespan=lifespan(get_jobs, get_sync_jobs, **options))
    app.include_router(router)
    return app


apart = create()
together = create(workers=running, within=own)
