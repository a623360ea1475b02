"""Sends the job that follows a chain's step or a batch exactly once.

Whoever sends it may die before recording that, and another worker then sends it again, perhaps
days later. By then retention may have removed the job, so its id alone is no guard. A mark is
stored with the job, and stays until the sender says that nobody will try again.
"""

from collections.abc import Sequence
from functools import partial

from forj.client.dispatch import in_steps
from forj.drivers.protocol import SENT_MARK, SENT_MARK_LIFETIME, NewJob, Swap
from forj.queues.manager import Queue
from forj.queues.store import patiently

_SENT = "yes"
_UNRELEASED_LIFETIME = 365 * 86_400_000


def send_once(queue: Queue, jobs: list[NewJob]) -> list[str]:
    """Blocks. Stores the jobs that have not been sent before, and returns their ids."""
    driver, name = queue.store.driver, queue.physical_name
    stored: list[str] = []
    for unsent in in_steps(jobs):
        while unsent:
            marks = [Swap(_mark(job.id), None, _SENT, _UNRELEASED_LIFETIME) for job in unsent]
            duplicates = patiently(partial(driver.swap_all, name, marks, unsent))
            if duplicates is not None:
                stored += [job.id for index, job in enumerate(unsent) if index not in duplicates]
                break
            found = patiently(partial(driver.notes, name, [mark.name for mark in marks])).texts
            unsent = [job for job, text in zip(unsent, found, strict=True) if text is None]
    return stored


def release(queue: Queue, job_ids: Sequence[str]) -> None:
    """Blocks. Lets the marks of these jobs expire, since nothing will send them again."""
    driver, name, marks = queue.store.driver, queue.physical_name, list(map(_mark, job_ids))
    while marks:
        swaps = [Swap(mark, _SENT, _SENT, SENT_MARK_LIFETIME, is_durable=False) for mark in marks]
        if patiently(partial(driver.swap_all, name, swaps)) is not None:
            return
        found = patiently(partial(driver.notes, name, marks)).texts
        marks = [mark for mark, text in zip(marks, found, strict=True) if text is not None]


def _mark(job_id: str) -> str:
    return SENT_MARK + job_id
