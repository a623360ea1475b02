"""Checks that each queue really runs jobs, by sending a harmless one through it."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, get_args

from forj.client.dispatch import new_id
from forj.core.durations import format_duration
from forj.core.errors import QueueUnavailable
from forj.core.probes import PROBE, holder_key
from forj.core.records import AttemptRecord, Header, JobRecord, State, Status
from forj.drivers.protocol.jobs import NewJob
from forj.ops.workers import live_workers
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries

Finding = dict[str, Any]

_REMOVABLE = [state for state in get_args(State) if state != "running"]
_LONGEST_PAUSE = 0.1
_CANCEL_TIMEOUT = 1.5  # a worker hears of a cancellation within a second

# By an attempt's outcome: the probe's own outcome, and its cause.
_FAILURES = {
    "interrupted": ("handed_back", "its worker stopped, and the drain ended before the hold did"),
    "lost": ("lost", "its worker was killed, or lost the store, before it could hand the job back"),
    "deferred": ("failed", "its worker runs a forj that is too old to know the probe"),
    "cancelled": ("failed", "someone cancelled the probe"),
}


def probe(
    manager: QueueManager,
    queues: Sequence[str] = (),
    *,
    hold: float = 0,
    timeout: float = 10,
    on_held: Callable[[str, str], None] = lambda queue, worker: None,
) -> list[Finding]:
    """Probe the queues at once. `timeout` is the wait for a worker, and again after the `hold`.

    The probes are removed however this ends, also on a KeyboardInterrupt.
    """
    stop = threading.Event()
    names = dict.fromkeys(queues or manager.settings.queues)
    probes = [_Probe(manager.queue(name), hold, timeout, on_held, stop) for name in names]
    with ThreadPoolExecutor(len(probes), "forj-probe") as threads:
        try:
            return list(threads.map(_Probe.run, probes))
        finally:
            stop.set()


@dataclass
class _Probe:
    """Sends one probe, follows it to its end or to the timeout, and removes it."""

    queue: Queue
    hold: float
    timeout: float
    on_held: Callable[[str, str], None]
    stop: threading.Event
    id: str = field(default_factory=new_id)
    holder: str | None = None  # the worker that is holding it

    def run(self) -> Finding:
        try:
            if with_retries(self.queue.inspector.stats).is_paused:
                return self._finding("paused", self._why_paused())
        except QueueUnavailable as error:
            return self._finding("unreachable", str(error))
        # The first priority, so that a backlog does not pass for a broken queue.
        job = NewJob(self.id, Header(PROBE), str(self.hold).encode(), priority=0)
        try:
            with_retries(self.queue.jobs.push, [job])
            finding = self._follow()
        except QueueUnavailable as error:
            return self._finding("unreachable", f"{error} (the probe may be left in the queue)")
        with suppress(QueueUnavailable):  # what it found still stands
            self._remove()
        return finding

    def _follow(self) -> Finding:
        give_up_at, pause, has_started = time.monotonic() + self.timeout, 0.002, False
        while record := self._fetch():
            if record.history:
                return self._judge(record, record.history[0])
            if record.status is Status.Cancelled:
                return self._finding(*_FAILURES["cancelled"])
            if record.status is Status.Running:
                if not has_started:
                    has_started, give_up_at = True, time.monotonic() + self.hold + self.timeout
                self._find_holder()
            if time.monotonic() >= give_up_at or self.stop.wait(pause):
                return self._explain_silence(has_started)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        return self._finding("failed", "someone removed the probe")

    def _find_holder(self) -> None:
        if self.hold and self.holder is None:
            self.holder = with_retries(self.queue.kv.get, holder_key(self.id)).value
            if self.holder is not None:
                self.on_held(self.queue.name, self.holder)

    def _judge(self, record: JobRecord, attempt: AttemptRecord) -> Finding:
        if attempt.outcome == "succeeded":
            finding = self._finding("drained" if record.result == b"true" else "ran")
        else:
            finding = self._finding(*_FAILURES.get(attempt.outcome, ("failed", attempt.error)))
        return finding | {
            "worker": attempt.worker,
            "wait_s": (attempt.started_at - record.enqueued_at) / 1_000,
            "run_s": (attempt.ended_at - attempt.started_at) / 1_000,
        }

    def _explain_silence(self, has_started: bool) -> Finding:
        if has_started:
            return self._finding(
                "lost", "a worker took it and has not finished it; it is killed, frozen or blocked"
            )
        stats, workers = with_retries(self.queue.inspector.stats), live_workers(self.queue)
        if stats.is_paused:
            return self._finding("paused", self._why_paused())
        working = [worker for worker in workers if not worker["stopping"]]
        if not working and self.queue.store.url.driver == "memory":
            return self._finding("no_worker", "no other process's worker can see memory://")
        if not working:
            state = "its workers are all stopping" if workers else "it has no live worker"
            return self._finding(
                "no_worker",
                f"{state}; start `worker --queue {self.queue.name}` on {self.queue.store.url}",
            )
        slots = sum(worker["slots"] for worker in working)
        # The roster is seconds old, and the count leaves out queues that share these slots.
        in_use = max(sum(each["slots_in_use"] for each in working), stats.counts[Status.Running])
        if in_use >= slots:
            return self._finding(
                "busy",
                f"all {slots} slot(s) stayed busy for {format_duration(self.timeout)}; "
                "add workers, or give a longer --timeout",
            )
        names = ", ".join(worker["name"] for worker in working[:3])
        return self._finding(
            "unclaimed",
            f"no registered worker ({names}) took it in {format_duration(self.timeout)}; "
            "one may have just died or be blocked, so run `health` on its host",
        )

    def _why_paused(self) -> str:
        return f"the queue is paused; `queue:resume {self.queue.name}` lets it run"

    def _remove(self) -> None:
        """Delete the probe. A running one is cancelled first, so that it never runs again."""
        give_up_at = time.monotonic() + _CANCEL_TIMEOUT
        while not with_retries(self.queue.jobs.delete, [self.id], _REMOVABLE) and self._fetch():
            with_retries(self.queue.jobs.cancel, [self.id])
            if time.monotonic() >= give_up_at:
                return
            time.sleep(_LONGEST_PAUSE)

    def _fetch(self) -> JobRecord | None:
        return with_retries(self.queue.inspector.fetch, [self.id])[0]

    def _finding(self, outcome: str, cause: str | None = None) -> Finding:
        return {
            "queue": self.queue.name,
            "ok": outcome in ("ran", "drained"),
            "outcome": outcome,
            "worker": self.holder,
            "wait_s": None,
            "run_s": None,
            "cause": cause,
        }
