import asyncio
import ctypes
import os
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import forj
from lab.journal import is_open, note
from lab.models import Login, Order, Seen, Step, Values
from lab.providers import Cache, Pool, Span, Transaction
from lab.wiring import Jobs

runs: Counter[str] = Counter()


class Hopeless(Exception):
    pass


class Malformed(forj.Snooze):
    def __init__(self) -> None: ...


def finish(step: Step, ctx: forj.Context) -> str:
    runs[ctx.id] += 1
    if runs[ctx.id] <= len(step.raises):
        raise {
            "error": ValueError("it broke"),
            "hopeless": Hopeless("listed"),
            "permanent": forj.Permanent(KeyError("gone")),
            "retry": forj.Retry(after="300ms"),
            "snooze": forj.Snooze("10ms"),
            "long snooze": forj.Snooze("1h"),
            "timeout": TimeoutError("its own"),
            "cancelled": asyncio.CancelledError(),
            "malformed": Malformed(),
            "exit": SystemExit(3),
        }[step.raises[runs[ctx.id] - 1]]
    note(f"end {step.label}")
    return step.label


async def perform(step: Step, ctx: forj.Context) -> str:
    note(f"start {step.label}")
    try:
        while step.gate and not is_open(step.gate):
            await asyncio.sleep(0.005)
    except asyncio.CancelledError:
        note(f"cancelled {step.label}")
        raise
    return finish(step, ctx)


@forj.job("step:async", backoff="10ms", permanent=(Hopeless,), aliases=("step:former",))
async def step_async(payload: Step, ctx: forj.Context) -> str:
    return await perform(payload, ctx)


@forj.job("step:sync", backoff="10ms", permanent=(Hopeless,))
def step_sync(payload: Step, ctx: forj.Context) -> str:
    note(f"start {payload.label}")
    while payload.gate and not is_open(payload.gate):
        if ctx.cancelled:
            note(f"cancelled {payload.label}")
            return "half done"
        time.sleep(0.005)
    return finish(payload, ctx)


@forj.job("step:high", queue="high")
async def step_high(payload: Step, ctx: forj.Context, pool: Pool) -> str:
    return await perform(payload, ctx)


@forj.job("step:low", queue="low")
async def step_low(payload: Step, ctx: forj.Context, cache: Cache) -> str:
    return await perform(payload, ctx)


@forj.job("step:brief", queue="brief")
async def step_brief(payload: Step, ctx: forj.Context) -> str:
    return await perform(payload, ctx)


@forj.job("scoped:sync", queue="high")
def scoped_sync(payload: Step, ctx: forj.Context, transaction: Transaction, span: Span) -> bool:
    finish(payload, ctx)
    return transaction == threading.get_ident()


@forj.job("scoped:async", queue="high")
async def scoped_async(
    payload: Step, ctx: forj.Context, transaction: Transaction, span: Span
) -> bool:
    finish(payload, ctx)
    return transaction == threading.get_ident()


@forj.job("context:show", retries=2, timeout="1h")
async def show_context(ctx: forj.Context) -> Seen:
    ctx.log.info("hello\n\x1b[31m%s", "there", extra={"own": 1})
    names = ("id", "name", "queue", "attempt", "retries", "tenant", "metadata", "cancelled")
    seen = {name: getattr(ctx, name) for name in names}
    return Seen(
        context=seen | {"seconds_left": ctx.deadline and ctx.deadline.timestamp() - time.time()}
    )


@forj.job("login:echo")
async def echo_login(payload: Login) -> Login:
    note(f"password {payload.password.get_secret_value()}")
    return payload


@forj.job("text:repeat")
async def repeat_text(payload: int) -> str:
    return "x" * payload


@forj.job("fan:out", queue="low")
async def fan_out(payload: list[Step], jobs: Jobs) -> None:
    await jobs.step_high.dispatch_many(payload)


@forj.job("stuck:python")
def stuck_in_python() -> None:
    note("start stuck")
    while True:
        time.sleep(0.005)


@forj.job("stuck:call", queue="low")
def stuck_in_a_call(cache: Cache) -> None:
    note("start stuck")
    threading.Event().wait()


@forj.job("stuck:loop")
async def block_the_loop(payload: float) -> None:
    note("start stuck")
    time.sleep(payload)
    note("end stuck")


@forj.job("stuck:gate", queue="low")
def stuck_at_a_gate(payload: str) -> None:
    note("start stuck")
    with suppress(BaseException):  # a handler is interrupted only once
        while not is_open(payload):
            time.sleep(0.005)
    while not is_open(payload):
        time.sleep(0.005)
    note("end stuck")


@forj.job("loop:meddle")
async def meddle_with_the_loop() -> None:
    async def leave() -> None:
        raise SystemExit(3)

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: None)
    await asyncio.gather(leave())


@forj.job("process:pid")
def process_id() -> int:
    return os.getpid()


LEAKED: list[bytes] = []


@forj.job("process:leak")
async def leak(payload: Step, ctx: forj.Context) -> int:
    LEAKED.append(b"x" * 300 * 2**20)
    await perform(payload, ctx)
    return os.getpid()


@forj.job("process:hold", queue="low")
async def hold_a_process(payload: Step, ctx: forj.Context) -> str:
    """With one slot in each process, N of these running at once are in N processes."""
    note(f"pid {os.getpid()}")
    return await perform(payload, ctx)


@forj.job("process:kill")
async def kill_the_process() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


@forj.job("stuck:gil")
def hold_the_gil() -> None:
    note(f"pid {os.getpid()}")
    while True:
        ctypes.PyDLL(None).sleep(600)


@forj.job("stuck:until")
async def block_the_loop_until(payload: str) -> None:
    note("start stuck")
    while not is_open(payload):
        time.sleep(0.005)


@forj.job("loop:cancel")
async def cancel_tasks(payload: str) -> None:
    for task in asyncio.all_tasks():
        if task.get_name().startswith(payload):
            task.cancel()


@forj.job("nothing:much", queue="brief")
async def do_nothing() -> None: ...


@forj.job("order:place")
async def place_order(payload: Order) -> int:
    note("start order")
    return payload.quantity


@forj.job("values:echo", retries=1, backoff="10ms")
async def echo_values(payload: Values) -> Values:
    if not is_open("mended"):
        raise ValueError("not yet")
    return payload


@forj.job("text:return")
async def return_text(payload: list[int]) -> str:
    return "".join(map(chr, payload))


@forj.job("text:raise", retries=1, backoff="10ms")
async def raise_text(payload: list[int], ctx: forj.Context) -> None:
    text = "".join(map(chr, payload))
    ctx.log.warning(text)
    raise ValueError(text)
