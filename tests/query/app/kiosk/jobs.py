from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum

from pydantic import BaseModel, Secret, SecretStr

import forj


class Plan(StrEnum):
    FREE = "free"
    PAID = "paid"


class Address(BaseModel):
    city: str
    code: SecretStr | None = None


class Thread(BaseModel):
    reply: "Thread | None" = None


class Welcome(BaseModel):
    user_id: int
    plan: Plan = Plan.FREE
    score: float = 0.5
    is_new: bool = True
    price: Decimal | None = None
    at: datetime | None = None
    born: date | None = None
    addresses: list[Address] = []
    extras: dict[str, int] = {}
    either: int | str = 0
    thread: Thread | None = None
    password: SecretStr | None = None
    pin: Secret[int] | None = None


@forj.job("emails:welcome", queue="emails", aliases=("emails:hello",))
def welcome(payload: Welcome) -> Welcome:
    return payload


@forj.job("count:up")
def count_up(payload: int) -> None: ...


@forj.job("Do:Nothing")
def do_nothing() -> None: ...
