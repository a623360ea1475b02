"""Logs and counts the jobs that a worker's exchanges have found too late to start."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial

from forj.core.context import Context, log_fields
from forj.core.durations import format_duration
from forj.core.errors import QueueUnavailable
from forj.core.manifest import App
from forj.core.records import JobRecord
from forj.core.text import printable
from forj.queues.manager import Queue

log = logging.getLogger("forj.worker")


class ExpiryLog:
    def __init__(self, queue: Queue, app: App) -> None:
        self.counts: Counter[str | None] = Counter()  # by the job's name; None if it is unknown
        self._queue = queue
        self._app = app

    async def add(self, ids: Sequence[str]) -> None:
        """An exchange gives only the ids, so this reads the jobs, all in one call."""
        jobs: Sequence[JobRecord | None]
        try:
            jobs = await self._queue.store.call(partial(self._queue.inspector.fetch, ids))
        except QueueUnavailable:  # they count all the same, and the next exchange logs the outage
            jobs = [None] * len(ids)
        for job in jobs:
            spec = self._app.jobs_by_name.get(job.header.name) if job else None
            self.counts[spec.name if spec else None] += 1
            if job:
                self._log(job)

    def _log(self, job: JobRecord) -> None:
        context = Context(job.id, job.header.name, self._queue.name, 1, job.header)
        log.warning(
            "%s expired before it could start: queue=%s waited=%s id=%s",
            printable(context.name),
            context.queue,
            format_duration((job.changed_at - job.due_at) / 1_000),
            printable(job.id),
            extra={**log_fields(context), "outcome": "expired", "error": job.error},
        )
