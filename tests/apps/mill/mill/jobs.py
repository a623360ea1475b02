import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

import forj
from mill.wiring import Jobs, SyncJobs


class Approval(BaseModel):
    by: str


APPROVAL = forj.Signal("approval", Approval)
VETO = forj.Signal("veto")


def note(line: str) -> None:
    with Path(os.environ["LAB_FOLDER"], "journal").open("a") as journal:
        journal.write(f"{line}\n")


def is_open(gate: str) -> bool:
    return Path(os.environ["LAB_FOLDER"], f"gate-{gate}").exists()


async def perform(label: str) -> str:
    """A label's last word may say how to behave."""
    note(label)
    while label.endswith("gated") and not is_open(label):
        await asyncio.sleep(0.005)
    if label.endswith("broken") and not is_open(label):
        raise forj.Permanent(f"{label}, until it is mended")
    return label.upper()


@forj.job("steps:near")
async def near(payload: str) -> str:
    return await perform(payload)


@forj.job("steps:far", queue="far")
async def far(payload: str) -> str:
    return await perform(payload)


@forj.job("steps:double")
async def double(payload: int) -> int:
    return 2 * payload


@forj.job("steps:whose", limits=(forj.Concurrency("one", 1),))
async def whose(ctx: forj.Context) -> list[str | None]:
    return [ctx.tenant, ctx.parent_id]


@forj.job("flows:order", signals=(APPROVAL,))
async def order(labels: list[str], patience: float, flow: forj.Flow, jobs: Jobs) -> list[str]:
    first = await flow.run(jobs.steps_near.step("charge"))
    await flow.sleep("cooling-off", "20ms")
    try:
        approval = await flow.wait(APPROVAL, timeout=patience)
    except TimeoutError:
        await flow.run(jobs.steps_far.step("refund"))
        raise forj.Permanent("not approved") from None
    steps = [(jobs.steps_far if "far" in each else jobs.steps_near).step(each) for each in labels]
    return [first, approval.by, *await flow.gather("labels", steps)]


@forj.job("flows:sync_order", signals=(APPROVAL,))
def sync_order(
    labels: list[str], patience: float, flow: forj.SyncFlow, jobs: SyncJobs
) -> list[str]:
    first = flow.run(jobs.steps_near.step("charge"))
    flow.sleep("cooling-off", "20ms")
    try:
        approval = flow.wait(APPROVAL, timeout=patience)
    except TimeoutError:
        flow.run(jobs.steps_far.step("refund"))
        raise forj.Permanent("not approved") from None
    steps = [(jobs.steps_far if "far" in each else jobs.steps_near).step(each) for each in labels]
    return [first, approval.by, *flow.gather("labels", steps)]


@forj.job("flows:series", retries=3)
async def series(payload: list[str], flow: forj.Flow, jobs: Jobs) -> list[str]:
    results = []
    for label in payload:
        if "far" in label:
            results.append(await flow.run(jobs.steps_far.step(label), key=label))
        else:
            results.append(await flow.run(jobs.steps_near.step(label), key=label))
    return results


@forj.job("flows:fan")
async def fan(labels: list[str], collects: bool, flow: forj.Flow, jobs: Jobs) -> list[str]:
    steps = ((jobs.steps_far if "far" in each else jobs.steps_near).step(each) for each in labels)
    results = await flow.gather("all", steps, return_exceptions=collects)
    return [each if isinstance(each, str) else type(each).__name__ for each in results]


@forj.job("flows:fickle")
async def fickle(payload: int, flow: forj.Flow, jobs: Jobs) -> list[str]:
    """Each run would gather other steps."""
    stamp = time.time_ns()
    return await flow.gather("all", [jobs.steps_far.step(f"{stamp} {n}") for n in range(payload)])


@forj.job("flows:wide")
async def wide(payload: int, flow: forj.Flow, jobs: Jobs) -> list[int]:
    note("run")
    return await flow.gather("all", (jobs.steps_double.step(n) for n in range(payload)))


@forj.job("flows:long", timeout="20s")
async def long(payload: int, flow: forj.Flow, jobs: Jobs) -> int:
    note("run")
    return sum([await flow.run(jobs.steps_double.step(n), key=n) for n in range(payload)])


@forj.job("flows:sync_long")
def sync_long(payload: int, flow: forj.SyncFlow, jobs: SyncJobs) -> int:
    note("run")
    return sum(flow.run(jobs.steps_double.step(n), key=n) for n in range(payload))


@forj.job("flows:parent", queue="far")
async def parent(payload: list[str], flow: forj.Flow, jobs: Jobs) -> list[str]:
    return await flow.run(jobs.flows_series.step(payload))


@forj.job("flows:branches")
async def branches(flow: forj.Flow, jobs: Jobs) -> list[str]:
    async def left() -> str:
        first = await flow.run(jobs.steps_near.step("left gated"), name="left")
        return first + await flow.run(jobs.steps_near.step("left again"), name="left again")

    async def right() -> str:
        first = await flow.run(jobs.steps_far.step("right"), name="right")
        return first + await flow.run(jobs.steps_far.step("right again"), name="right again")

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(left()), group.create_task(right())]
    return [task.result() for task in tasks]


@forj.job("flows:race", signals=(APPROVAL, VETO))
async def race(flow: forj.Flow, jobs: Jobs) -> list[str]:
    approval = asyncio.create_task(flow.wait(APPROVAL))
    veto = asyncio.create_task(flow.wait(VETO))
    done, pending = await asyncio.wait([approval, veto], return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    winner = "approved" if approval in done else "vetoed"
    return [winner, await flow.run(jobs.steps_near.step(f"{winner} gated"))]


@forj.job("flows:votes", signals=(APPROVAL,))
async def votes(payload: int, flow: forj.Flow) -> list[str]:
    return [(await flow.wait(APPROVAL, key=n)).by for n in range(payload)]


class Ledger:
    pass


@forj.provider(scope="job")
def ledger() -> Iterator[Ledger]:
    try:
        yield Ledger()
    except BaseException as error:
        note(f"rollback {type(error).__name__}")
    else:
        note("commit")


@forj.job("flows:careless")
async def careless(payload: str, flow: forj.Flow, jobs: Jobs, ledger: Ledger) -> str:
    try:
        return await flow.run(jobs.steps_near.step("work"), name="work")
    except Exception:
        note("taken for a failure")
        raise
    except:
        if payload == "compensates":
            with suppress(BaseException):
                await jobs.steps_near.dispatch("alert")
            await flow.run(jobs.steps_near.step("refund"), name="refund")
        if payload == "returns":
            return "swallowed"
        if payload == "raises":
            raise forj.Permanent("it went wrong") from None
        raise
    finally:
        if payload == "cleans up":
            await flow.run(jobs.steps_near.step("clean up"), name="clean up")


@forj.job("flows:sync_careless")
def sync_careless(payload: str, flow: forj.SyncFlow, jobs: SyncJobs, ledger: Ledger) -> str:
    try:
        return flow.run(jobs.steps_near.step("work"), name="work")
    except Exception:
        note("taken for a failure")
        raise
    except:
        if payload == "compensates":
            with suppress(BaseException):
                jobs.steps_near.dispatch("alert")
            flow.run(jobs.steps_near.step("refund"), name="refund")
        if payload == "returns":
            return "swallowed"
        if payload == "raises":
            raise forj.Permanent("it went wrong") from None
        raise
    finally:
        if payload == "cleans up":
            flow.run(jobs.steps_near.step("clean up"), name="clean up")


@forj.job("flows:saga")
async def saga(flow: forj.Flow, jobs: Jobs) -> str:
    try:
        return await flow.run(jobs.steps_near.step("ship broken"))
    except forj.JobFailed:
        await flow.run(jobs.steps_far.step("refund"))
        raise


@forj.job("flows:twice", retries=3)
async def twice(payload: list[int], flow: forj.Flow, jobs: Jobs) -> None:
    for number in payload:
        with suppress(Exception):
            await flow.run(jobs.steps_double.step(number), key=number)


@forj.job("flows:tenant")
async def tenant(flow: forj.Flow, jobs: Jobs) -> list[list[str | None]]:
    return await flow.gather("both", [jobs.steps_whose.step(), jobs.steps_whose.step(tenant="own")])


@forj.job("flows:growing", timeout="2s", signals=(VETO,))
async def growing(flow: forj.Flow, jobs: Jobs) -> str:
    """The gate "deployed" stands for a new build."""
    await flow.wait(VETO, key=1)
    if is_open("deployed") and flow.added("check"):
        await flow.run(jobs.steps_near.step("check"))
    await flow.wait(VETO, key=2)
    return "done"


@forj.job("steps:in_line", limits=(forj.Ordered("order:{order}"),))
async def step_in_line(order: int) -> None:
    pass


@forj.job("flows:in_line", limits=(forj.Ordered("order:{order}"),))
async def in_line(order: int, label: str, step_order: int, flow: forj.Flow, jobs: Jobs) -> None:
    await flow.run(jobs.steps_near.step(f"{label} begins"), name="begin")
    await flow.run(jobs.steps_in_line.step(step_order))
    await flow.run(jobs.steps_near.step(f"{label} ends"), name="end")


@forj.job("flows:patient", timeout="800ms")
async def patient(flow: forj.Flow, jobs: Jobs) -> None:
    """Long enough to wait in memory, and for more than its timeout."""
    await flow.gather("many", [jobs.steps_double.step(n) for n in range(1_000)])
    await flow.sleep("nap", "900ms")


@forj.job("flows:busy", signals=(VETO,))
async def busy(payload: str, flow: forj.Flow, jobs: Jobs) -> str:
    """One task is at other work while another waits for a signal."""
    one_at_a_time = asyncio.Semaphore()

    async def ask(number: int) -> str:
        async with one_at_a_time:
            await (asyncio.to_thread(time.sleep, 0.02) if number else asyncio.sleep(0.02))
            return await flow.run(jobs.steps_near.step(f"ask {number}"), key=number)

    veto = asyncio.create_task(flow.wait(VETO))
    if payload == "gather":
        await asyncio.gather(ask(0), ask(1))
    elif payload == "group":
        async with asyncio.TaskGroup() as group:
            for number in range(2):
                group.create_task(ask(number))
    else:
        for number in range(2):
            await ask(number)
    await veto
    return payload


@forj.job("flows:restless", timeout="2s", signals=(VETO,))
async def restless(flow: forj.Flow) -> None:
    async def for_ever() -> None:
        await asyncio.sleep(3_600)

    task = asyncio.create_task(for_ever())
    try:
        await flow.wait(VETO)
    finally:
        task.cancel()


@forj.job("flows:deadline", signals=(VETO,))
async def deadline(payload: float, flow: forj.Flow) -> str:
    veto = asyncio.create_task(flow.wait(VETO))
    nap = asyncio.create_task(flow.sleep("nap", payload))
    done, pending = await asyncio.wait([veto, nap], return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    return "vetoed" if veto in done else "late"


@forj.job("flows:hopeful", retries=3, signals=(VETO,))
async def hopeful(flow: forj.Flow) -> None:
    await flow.wait(VETO, timeout="1ms")


@forj.job("flows:dawdling")
async def dawdling(flow: forj.Flow, jobs: Jobs) -> str:
    await perform("deciding gated")
    return await flow.run(jobs.steps_far.step("charge"))


@forj.job("flows:side_by_side")
async def side_by_side(labels: list[str], how: str, flow: forj.Flow, jobs: Jobs) -> list[str]:
    async def run(label: str) -> str:
        try:
            step = (jobs.steps_far if "far" in label else jobs.steps_near).step(label)
            return await flow.run(step, name="member", key=label)
        except forj.JobFailed:
            if "optional" not in label:
                raise
            return await flow.run(jobs.steps_near.step("fallback"), name="fallback", key=label)

    try:
        if how == "group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(run(label)) for label in labels]
            return [task.result() for task in tasks]
        if how == "race":
            tasks = [asyncio.create_task(run(label)) for label in labels]
            _, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
            return [await run("last broken")]
        return await asyncio.gather(*map(run, labels))
    finally:
        if how.startswith("cleanup"):
            await flow.run(jobs.steps_near.step(how), name="cleanup")
