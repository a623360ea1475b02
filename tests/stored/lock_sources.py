"""The jobs that each format's sample of `forj.lock` was written for, by that format's release."""

FORMAT_1 = """
from datetime import datetime
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field, SecretStr

import forj


class Line(BaseModel):
    sku: str = Field(alias="SKU", min_length=1)
    price: Decimal


class Order(BaseModel):
    lines: list[Line]
    placed_at: datetime
    card: SecretStr
    speed: Literal["slow", "fast"] = "slow"
    notes: dict[str, int | None] = {}


@forj.job("orders:charge", queue="emails", aliases=("orders:bill",))
def charge(payload: Order) -> int:
    return 1


@forj.job("orders:tidy")
async def tidy() -> None: ...
"""

FORMAT_2 = f"""{FORMAT_1}

from shop.wiring import Jobs

APPROVED = forj.Signal("approved", bool)


@forj.job("orders:total")
def total(label: str, charged: forj.Results[int]) -> None: ...


@forj.job("orders:fulfil", signals=(APPROVED,))
async def fulfil(payload: Order, flow: forj.Flow, jobs: Jobs) -> None:
    await flow.run(jobs.orders_charge.step(payload))
    if flow.added("tidy"):
        await flow.gather("tidying", [jobs.orders_tidy.step()])
    if await flow.wait(APPROVED):
        for line in payload.lines:
            await flow.sleep("packing", 1, key=f"line-{{line.sku}}")
"""

SOURCES = {1: FORMAT_1, 2: FORMAT_2}
