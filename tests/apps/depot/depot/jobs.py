import asyncio
import time
from contextvars import ContextVar

from pydantic import BaseModel, SecretStr

import forj
from depot.journal import Journal

trail: ContextVar[tuple[str, ...]] = ContextVar("trail", default=())


class Customer(BaseModel):
    id: int = 0


class Order(BaseModel):
    label: str = "job"
    customer: Customer = Customer()
    tags: set[str] = set()
    token: SecretStr | None = None
    gate: str | None = None
    fails_until: str | None = None


async def perform(order: Order, journal: Journal) -> Order:
    journal.note(f"start {order.label}")
    await journal.wait_at(order.gate)
    await asyncio.sleep(0.002)
    journal.note(f"end {order.label}")
    if order.fails_until and not journal.is_open(order.fails_until):
        raise ValueError(f"{order.label} broke")
    return order


@forj.job("order:plain")
async def plain(payload: Order, journal: Journal) -> Order:
    return await perform(payload, journal)


@forj.job("order:other", queue="other")
async def other(payload: Order, journal: Journal) -> Order:
    return await perform(payload, journal)


@forj.job("order:label", queue="other")
def label(payload: Order) -> str:
    return payload.label


@forj.job("text:length")
def length(payload: str) -> int:
    return len(payload)


@forj.job("data:keep")
def keep(payload: dict[str, object]) -> None: ...


@forj.job("order:whole", unique=True)
async def whole(payload: Order, journal: Journal) -> Order:
    return await perform(payload, journal)


@forj.job("order:windowed", unique=forj.Unique(by=("customer.id",), window="1h"))
async def windowed(payload: Order, journal: Journal) -> Order:
    return await perform(payload, journal)


@forj.job("order:limited", limits=(forj.Concurrency("customer:{customer.id}", 1),))
async def limited(payload: Order, journal: Journal) -> Order:
    return await perform(payload, journal)


@forj.job("order:paired", limits=(forj.Concurrency("{label}", 1), forj.Concurrency("{token}", 1)))
async def paired(payload: Order, journal: Journal) -> Order:
    return await perform(payload, journal)


@forj.job("order:throttled", limits=(forj.Rate("smtp", 5, per="100ms"),))
async def throttled() -> None: ...


def ask_partner(key: str, current: int, journal: Journal) -> int:
    journal.note(f"asked {key} {current}")
    return int((journal.folder / "allowed").read_text())


@forj.job(
    "order:floating",
    queue="partner",
    limits=(forj.Floating("api:{customer.id}", default=1, refresh=ask_partner, every="50ms"),),
)
async def floating(payload: Order, journal: Journal) -> Order:
    return await perform(payload, journal)


@forj.job("clock:tick", queue="clock", schedule=forj.Every("200ms", catch_up=True, overlap=True))
async def tick(ctx: forj.Context, journal: Journal) -> None:
    journal.note(f"tick {ctx.metadata['scheduled_for']}")


@forj.job("clock:slow", queue="clock", schedule=forj.Every("200ms"))
async def slow(journal: Journal) -> None:
    journal.note("start slow")
    await journal.wait_at("slow")


@forj.job("clock:nightly", queue="clock", schedule=forj.Cron("30 2 * * *", tz="Europe/Berlin"))
async def nightly() -> None: ...


@forj.job("work:report")
def report(ctx: forj.Context, journal: Journal) -> None:
    ctx.progress(1, 3)
    while not journal.is_open("report") and not ctx.cancelled:
        time.sleep(0.005)
    ctx.progress(3, 3)


@forj.job("work:trail")
def show_trail() -> tuple[str, ...]:
    return trail.get()


@forj.middleware
async def inner(ctx: forj.Context, call_next: forj.Next) -> object:
    trail.set((*trail.get(), "inner"))
    async with asyncio.timeout(0.05 if ctx.tenant == "impatient" else None):
        return await call_next()


@forj.middleware(order=-1)
async def outer(ctx: forj.Context, call_next: forj.Next, journal: Journal) -> None:
    trail.set((*trail.get(), "outer"))
    if ctx.tenant == "banned":
        raise forj.Permanent("banned")
    try:
        await call_next()
    except ValueError as error:
        journal.note(f"middleware saw {error}")
        if ctx.tenant != "forgiving":
            raise
