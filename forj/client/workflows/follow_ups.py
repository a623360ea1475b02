"""Sends the job that follows a chain's step or a batch exactly once.

Whoever sends it may die before recording that, and another worker then sends it again, perhaps
days later. By then retention may have removed the job, so its id alone is no guard. So a "sent"
key-value entry is stored together with the job, and stays until the sender calls `release`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from forj.client.dispatch import in_chunks
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import SENT_MARK, SENT_MARK_TTL
from forj.queues.manager import Queue
from forj.queues.store import with_retries
from forj.queues.unsent_jobs import decode_job, encode_job

_SENT = "yes"
_UNRELEASED_LIFETIME = 365 * 86_400_000


def send_once(queue: Queue, jobs: list[NewJob]) -> list[str]:
    """Store the jobs that have not been sent before, and return their ids. Blocks."""
    stored: list[str] = []
    for unsent in in_chunks(jobs):
        while unsent:
            keys = [SENT_MARK + job.id for job in unsent]
            swaps = [Swap(key, None, _SENT, _UNRELEASED_LIFETIME) for key in keys]
            duplicates = with_retries(queue.kv.swap_many, swaps, unsent)
            if duplicates is not None:
                stored += [job.id for index, job in enumerate(unsent) if index not in duplicates]
                break
            # Some were sent before, so nothing was stored. Try again without those.
            found = with_retries(queue.kv.get_many, keys).values
            unsent = [job for job, text in zip(unsent, found, strict=True) if text is None]
    return stored


def release(queue: Queue, job_ids: Sequence[str]) -> None:
    """Let these jobs' "sent" entries expire, since nothing will send them again. Blocks."""
    keys = [SENT_MARK + job_id for job_id in job_ids]
    while keys:
        swaps = [Swap(key, _SENT, _SENT, SENT_MARK_TTL, is_durable=False) for key in keys]
        if with_retries(queue.kv.swap_many, swaps) is not None:
            return
        # Some have expired already, so nothing was changed. Try again without those.
        found = with_retries(queue.kv.get_many, keys).values
        keys = [key for key, text in zip(keys, found, strict=True) if text is not None]


def encode_follow_up(queue: str, job: NewJob) -> list[Any]:
    """The stored form of a job that may be sent later, with its logical queue but no id."""
    return [queue, *encode_job(job)]


def decode_follow_up(
    stored: list[Any], job_id: str, metadata: Mapping[str, str]
) -> tuple[str, NewJob]:
    """`metadata` is added to the job's own."""
    job = decode_job(job_id, stored[1:])
    header = replace(job.header, metadata={**job.header.metadata, **metadata})
    return stored[0], job._replace(header=header)
