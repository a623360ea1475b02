"""Lending."""

from datetime import date, timedelta
from functools import wraps
from typing import Literal

from celery import shared_task

from ..journal import note

LOAN_DAYS = 21
FEE_LIMIT = 2 * 60


def noted(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        note(function.__name__)
        return function(*args, **kwargs)

    return wrapper


@shared_task
def due_date(start: str, days: int = LOAN_DAYS) -> str:
    """When a loan ends."""
    return str(date.fromisoformat(start) + timedelta(days))  # closed days count too


@shared_task()
def renew(id: int, times: int = 1) -> dict[str, int]:
    return {"id": id, "days": times * LOAN_DAYS}


@shared_task(name="loans.find_overdue", ignore_result=True)
def find_overdue():
    note("overdue")


@shared_task(time_limit=FEE_LIMIT, acks_late=True)
def fee(days_late: int, *, rate: float = 0.25) -> float:
    return days_late * rate


@shared_task(soft_time_limit=20, time_limit=30)
def total(fees: list[float]) -> float:
    return sum(fees)


@shared_task
def clear(ids: list[int] | None = None) -> int:
    return -1 if ids is None else len(ids)


@shared_task
@noted
def reserve(title: str, branch: Literal["north", "south"]) -> list[str]:
    return [title, branch]


@shared_task
def remind_all(members: list[str]):
    from library.mail.tasks import remind

    for member in members:
        remind.delay(member)  # one each


@shared_task(bind=True)
def whoami(self) -> str:
    return self.request.id


@shared_task(bind=True)
def unbound(self, text: str) -> str:
    return text[::-1]


@shared_task(queue="reports", rate_limit="100/s")
def report(payload: dict[str, int]) -> int:
    return max(payload.values())


@shared_task
def refuse(reason: str) -> None:
    note("refuse")
    raise ValueError(reason)
