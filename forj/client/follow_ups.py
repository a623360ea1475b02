"""Sends the job that follows a chain's step or a batch exactly once.

Whoever sends it may die before recording that, and another worker then sends it again, perhaps
days later. By then retention may have removed the job, so its id alone is no guard. A mark is
stored with the job, and stays until the sender says that nobody will try again.
"""

from collections.abc import Sequence
from functools import partial

from forj.client.dispatch import in_steps
from forj.drivers.protocol import NewJob, Swap
from forj.queues.manager import Queue
from forj.queues.store import patiently

_SENT = "yes"
_HOUR = 3_600_000
_UNRELEASED_LIFETIME = 365 * 24 * _HOUR
_RELEASED_LIFETIME = _HOUR  # for a worker that froze just before it sent its own copy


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
    marks = [
        Swap(_mark(job_id), _SENT, _SENT, _RELEASED_LIFETIME, is_durable=False)
        for job_id in job_ids
    ]
    patiently(partial(queue.store.driver.swap_all, queue.physical_name, marks))


def _mark(job_id: str) -> str:
    return f"sent/{job_id}"
