"""An order is charged, and waits for approval. Without that, it is refunded."""

import sqlite3

import forj
from pydantic import BaseModel, Field

from shop.wiring import Jobs


class Order(BaseModel):
    product: str
    quantity: int = Field(gt=0)
    cents: int = Field(gt=0)


class Charge(BaseModel):
    id: str
    cents: int


class Approval(BaseModel):
    by: str
    is_granted: bool = True


class Sale(BaseModel):
    charge: Charge
    approved_by: str


APPROVAL = forj.Signal("approval", Approval)


@forj.job("orders:fulfil", signals=(APPROVAL,))
async def fulfil(payload: Order, flow: forj.Flow, jobs: Jobs) -> Sale | None:
    """See an order through, unless it is refused or left for three days."""
    charge = await flow.run(jobs.payments_charge.step(payload))
    try:
        approval = await flow.wait(APPROVAL, timeout="3d")
    except TimeoutError:
        approval = None
    if approval is None or not approval.is_granted:
        await flow.run(jobs.payments_refund.step(charge))
        return None
    return Sale(charge=charge, approved_by=approval.by)


@forj.job("payments:charge", retries=3)
def charge(payload: Order, ctx: forj.Context, database: sqlite3.Connection) -> Charge:
    """Take the money. A job may run twice, so its id keys the payment."""
    database.execute(
        "INSERT OR IGNORE INTO payments VALUES (?, ?)", (ctx.id, payload.cents)
    )
    return Charge(id=ctx.id, cents=payload.cents)


@forj.job("payments:refund", retries=3)
def refund(payload: Charge, database: sqlite3.Connection) -> None:
    """Give a charge back."""
    payment = (f"refund-{payload.id}", -payload.cents)
    database.execute("INSERT OR IGNORE INTO payments VALUES (?, ?)", payment)
