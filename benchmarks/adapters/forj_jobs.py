"""The handlers of forj's application, which the rig generates with default settings."""

import asyncio

from bench.wiring import Jobs
from probe import PAUSE, hit, workflow_began, workflow_ended
from pydantic import BaseModel

import forj


class Mail(BaseModel):
    user_id: int
    template: str


@forj.job("bench:plain")
async def plain(payload: Mail) -> None:
    if PAUSE:
        await asyncio.sleep(PAUSE)
    hit(payload.user_id, payload.template)


@forj.job("bench:threaded")
def threaded(payload: Mail) -> None:
    hit(payload.user_id, payload.template)


@forj.job("bench:limited", limits=(forj.Concurrency("user:{user_id}", 2),))
async def limited(payload: Mail) -> None:
    hit(payload.user_id, payload.template)


@forj.job("bench:step")
async def step(payload: Mail) -> Mail:
    return payload


@forj.job("bench:workflow")
async def workflow(payload: Mail, flow: forj.Flow, jobs: Jobs) -> None:
    workflow_began()
    for number in range(3):
        payload = await flow.run(jobs.bench_step.step(payload), key=number)
    workflow_ended()
