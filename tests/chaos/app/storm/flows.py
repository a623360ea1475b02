import os

from pydantic import BaseModel

import forj
from storm.jobs import Ledger
from storm.wiring import Jobs, SyncJobs

VOTE = forj.Signal("vote", int)
VOTES = 3


class Leg(BaseModel):
    workflow: str
    label: str


def walk(leg: Leg, ctx: forj.Context, ledger: Ledger) -> str:
    os.write(ledger, f"step {leg.workflow} {leg.label} {ctx.id}\n".encode())
    return leg.label


@forj.job("flow:step")
async def step(payload: Leg, ctx: forj.Context, ledger: Ledger) -> str:
    return walk(payload, ctx, ledger)


@forj.job("flow:thread_step", queue="threads")
def thread_step(payload: Leg, ctx: forj.Context, ledger: Ledger) -> str:
    return walk(payload, ctx, ledger)


def members(jobs: Jobs | SyncJobs, workflow: str, width: int) -> list[forj.Step[str]]:
    legs = [Leg(workflow=workflow, label=str(number)) for number in range(width)]
    return [jobs.flow_step.step(leg) for leg in legs[: width // 2]] + [
        jobs.flow_thread_step.step(leg) for leg in legs[width // 2 :]
    ]


@forj.job("flow:async", signals=(VOTE,))
async def in_task(payload: int, ctx: forj.Context, flow: forj.Flow, jobs: Jobs) -> list[str | int]:
    first = await flow.run(jobs.flow_step.step(Leg(workflow=ctx.id, label="first")))
    await flow.sleep("rest", "100ms")
    gathered = await flow.gather("all", members(jobs, ctx.id, payload))
    votes = [await flow.wait(VOTE, key=number) for number in range(VOTES)]
    last = await flow.run(jobs.flow_thread_step.step(Leg(workflow=ctx.id, label="last")))
    return [first, *gathered, last, *votes]


@forj.job("flow:sync", queue="threads", signals=(VOTE,))
def in_thread(
    payload: int, ctx: forj.Context, flow: forj.SyncFlow, jobs: SyncJobs
) -> list[str | int]:
    first = flow.run(jobs.flow_step.step(Leg(workflow=ctx.id, label="first")))
    flow.sleep("rest", "100ms")
    gathered = flow.gather("all", members(jobs, ctx.id, payload))
    votes = [flow.wait(VOTE, key=number) for number in range(VOTES)]
    last = flow.run(jobs.flow_thread_step.step(Leg(workflow=ctx.id, label="last")))
    return [first, *gathered, last, *votes]
