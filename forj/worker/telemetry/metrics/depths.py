"""Reads the queues' depths from their stores, without waiting for a store that is down."""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, wait

from forj.client.schedules.reading import skipped_ticks
from forj.core.manifest import JobSpec
from forj.core.records import Status
from forj.drivers.protocol.inspection import Stats
from forj.queues.manager import Queue
from forj.queues.schedule_states import read_schedule_states
from forj.queues.waits import has_work_waiting
from forj.worker.telemetry.metrics.meter import Samples

_PATIENCE = 1.0
_STATUSES = (Status.Waiting, Status.Scheduled, Status.Running, Status.Failed)


class Depths:
    def __init__(self, queues: list[Queue], jobs: Sequence[JobSpec]) -> None:
        self._scheduled = [job for job in jobs if job.schedule]
        self._queues = queues
        self._lock = threading.Lock()
        self._reads: dict[str, Future[Samples]] = {}

    def read(self) -> Samples:
        """A queue that gives no answer has no depth: a stale or zero one would mislead."""
        reads = {queue.name: self._start_read(queue) for queue in self._queues}
        done, _ = wait(reads.values(), _PATIENCE)
        samples: Samples = {}
        for name, read in reads.items():
            is_up = read in done and not read.exception()
            samples["up", name] = is_up
            if is_up:
                samples |= read.result()
        return samples

    def _start_read(self, queue: Queue) -> Future[Samples]:
        """Scrapes share a read that is under way, so that a hung store piles up no threads."""
        with self._lock:
            read = self._reads.get(queue.name)
            if read is None or read.done():
                read = self._reads[queue.name] = Future()
                # Not an executor's thread, which would hold up the exit.
                threading.Thread(target=self._run_read, args=(read, queue), daemon=True).start()
            return read

    def _run_read(self, read: Future[Samples], queue: Queue) -> None:
        try:
            read.set_result(self._measure(queue))
        except Exception as error:
            read.set_exception(error)

    def _measure(self, queue: Queue) -> Samples:
        name, stats = queue.name, queue.inspector.stats()
        samples: Samples = {("jobs", name, each.lower()): stats.counts[each] for each in _STATUSES}
        samples["paused_tenants", name] = len(stats.paused_tenants)
        samples["oldest", name] = (stats.longest_wait or 0) / 1_000
        samples["paused", name] = stats.is_paused
        samples["demand", name] = _demand(queue, stats)
        jobs = [job for job in self._scheduled if job.queue == name]
        skipped = Counter(skipped_ticks(queue))
        for stored in read_schedule_states(queue, jobs)[0]:
            skipped[stored.job.name] += stored.state.skipped if stored.state else 0
        for job_name, count in skipped.items():
            samples["skipped", name, job_name] = count
        return samples


def _demand(queue: Queue, stats: Stats) -> int:
    """What an autoscaler should count. It is 0 only if a worker would have nothing to do."""
    demand = stats.counts[Status.Running] + stats.continuations
    if not stats.is_paused and has_work_waiting(queue, stats):
        demand += stats.counts[Status.Waiting]
    return demand
