import asyncio
import logging
import os
import signal
import time
from collections.abc import Iterator

from pydantic import BaseModel, SecretStr

import forj
from tracker.journal import is_open, note
from tracker.wiring import Jobs

exec(os.environ.get("TRACKER_ON_IMPORT", ""), {})


class Transaction: ...


class Login(BaseModel):
    password: SecretStr
    email: str


@forj.provider(scope="job")
def transaction() -> Iterator[Transaction]:
    yield Transaction()
    ctx = forj.current()
    assert ctx is not None
    if ctx.payload == "bad commit" and ctx.deadline:  # a hook's context has no deadline
        raise OSError("the commit failed")


@forj.middleware
async def check(ctx: forj.Context, call_next: forj.Next) -> None:
    assert forj.current() is ctx
    await call_next()


@forj.on_outcome
async def misbehave(outcome: forj.Outcome, jobs: Jobs) -> None:
    if outcome.tenant == "exits":
        raise SystemExit(3)
    while outcome.tenant == "gated" and not is_open("hook"):
        await asyncio.sleep(0.005)
    if outcome.tenant == "follows":
        await asyncio.sleep(0.1)
        await jobs.do_act.dispatch("from a hook")


@forj.on_outcome
def record(outcome: forj.Outcome, ctx: forj.Context, transaction: Transaction) -> None:
    assert forj.current() is ctx and not ctx.cancelled
    note("outcome", **vars(outcome))
    if outcome.tenant == "sleepy":
        time.sleep(3_600)


@forj.job("do:act", backoff="1ms")
async def act(payload: str, ctx: forj.Context, jobs: Jobs, transaction: Transaction) -> str:
    note("start", id=ctx.id)
    logging.getLogger("library").warning("working on %s", payload)
    match payload:
        case "raise":
            raise ValueError("it broke")
        case "permanent":
            raise forj.Permanent(KeyError("gone"))
        case "snooze":
            raise forj.Snooze("1h")
        case "bad result":
            return 1  # type: ignore[return-value]
        case "wait":
            while not is_open("job"):
                await asyncio.sleep(0.005)
        case "cancel and raise":
            jobs.do_act.handle(
                ctx.id
            )._cancel()  # with no await, so the worker hears of it too late
            raise ValueError("it broke")
        case "block the loop":
            time.sleep(3_600)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "spawn":
            child = await asyncio.create_task(jobs.do_echo.dispatch("child"))
            return child.id
        case "chain":
            await jobs.chain(jobs.do_echo.step("one")).then(jobs.do_echo).dispatch()
            await jobs.batch([jobs.do_echo.step("two")], then=jobs.do_echo.step("three")).dispatch()
    return payload


@forj.job("do:echo", queue="other")
def echo(payload: str, ctx: forj.Context) -> str:
    assert forj.current() is ctx and ctx.payload == payload
    note("start", id=ctx.id, parent_id=ctx.parent_id)
    logging.getLogger("library").warning("echoing", extra={"queue": "mine"})
    if payload == "hang":
        time.sleep(3_600)
    return f"{payload}!"


@forj.job("log:in")
def log_in(payload: Login) -> None:
    plain = payload.password.get_secret_value()
    raise PermissionError(f"{len(plain)} characters are too few")
