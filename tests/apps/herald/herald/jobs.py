import asyncio
import logging
import math
import threading
import warnings

from pydantic import BaseModel

import forj
from herald.setup import as_the_test_asks

as_the_test_asks()


class Speech(BaseModel):
    lines: list[str] = []
    ending: str = "return"


@forj.job("say:async", backoff="10ms")
async def say(payload: Speech, ctx: forj.Context) -> None:
    ctx.log.debug("a whisper")
    for line in payload.lines:
        ctx.log.info(line)
    if payload.ending == "hang":
        await asyncio.Event().wait()
    if payload.ending == "snooze":
        raise forj.Snooze("1h")
    if payload.ending == "raise":
        raise ValueError("it broke")


@forj.job("say:sync")
def say_in_a_thread(ctx: forj.Context) -> int:
    ctx.log.info("%(done)d of %(total)d", {"done": 1, "total": 2})
    ctx.log.warning("%d apples", "no")
    try:
        raise KeyError("gone")
    except KeyError:
        ctx.log.exception("looked for %s", "it")
    return 1


@forj.job("say:badly")
def say_badly(ctx: forj.Context) -> None:
    ctx.log.info("odd fields", extra={"ratio": math.nan, "level": "mine", "plain": 1})
    warnings.warn("this is old", UserWarning, stacklevel=1)
    thread = threading.Thread(target=lambda: 1 / 0)
    thread.start()
    thread.join()
    logging.getLogger("herald").warning("from the application")


@forj.job("span:async", queue="other")
async def span_of_a_task(payload: str) -> str:
    return _current_span()


@forj.job("span:sync")
def span_of_a_thread(payload: str) -> str:
    return _current_span()


def _current_span() -> str:
    from opentelemetry import trace

    return f"{trace.get_current_span().get_span_context().span_id:x}"
