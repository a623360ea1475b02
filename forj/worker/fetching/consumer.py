"""One queue in one worker: claims its jobs, holds them while they run, and settles them.

An exchange is one round trip that both settles the jobs that have ended and claims new ones.
"""

import itertools
import logging
import math
import os
import re
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from operator import attrgetter
from typing import TypeVar

from forj.client.tracing import is_tracing, uses_sentry
from forj.core.context import reported_progress
from forj.core.durations import to_millis
from forj.core.errors import QueueUnavailable, StoreCorrupt
from forj.drivers.protocol.capabilities import Reply
from forj.drivers.protocol.jobs import Claim, ClaimedJob, Exchange, Lease
from forj.drivers.protocol.rules import CHUNK_SIZE, LARGE_CLAIM
from forj.queues.inline import Inline
from forj.queues.manager import Queue
from forj.queues.throughput import AttemptCounts
from forj.queues.trimming import Trimmer, retention_of
from forj.worker.execution.attempt import Attempt
from forj.worker.execution.environment import Environment
from forj.worker.execution.stopping import Stop
from forj.worker.execution.workflow_attempt import WorkflowAttempt
from forj.worker.fetching.expiries import ExpiryLog
from forj.worker.fetching.outages import OutageLog
from forj.worker.flows.journals import SharedJournals
from forj.worker.flows.run import Slots
from forj.worker.maintenance.runner import Maintenance
from forj.worker.outcomes.reporter import OutcomeReporter

log = logging.getLogger("forj.worker")

_POLL_INTERVAL = 2.0  # a store's wake-ups may be missed, so an idle queue is also polled
_LONGEST_RETRY_PAUSE = 2.0
_HOOKS_PAUSE = 0.01  # between looks at whether the `on_outcome` hooks have caught up
_QUICK_JOB = 0.01  # after jobs this short, one tenant may have a whole claim
_TOOK = attrgetter("took")

A = TypeVar("A", bound=Attempt)
_Answer = tuple[Exchange, list[Attempt]]


def new_worker_name() -> str:
    host = re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname())
    return f"{host}:{os.getpid()}:{os.urandom(3).hex()}"


def new_consumers(
    queues: list[Queue],
    worker_name: str,
    environment: Environment,
    reporter: OutcomeReporter,
    on_idle: Callable[[], None] = lambda: None,
) -> list["QueueConsumer"]:
    """`on_idle` is called whenever a queue's maintenance has caught up."""
    outages = OutageLog()
    return [
        QueueConsumer(queue, worker_name, environment, reporter, outages, on_idle)
        for queue in queues
    ]


@cache
def _attempt_class(base: type[A], is_traced: bool, has_sentry: bool) -> type[A]:
    """Each of these wraps `Attempt.run`, so they combine by inheritance."""
    wrappers: list[type[Attempt]] = []
    if has_sentry:
        from forj.worker.execution.sentry import SentryAttempt

        wrappers.append(SentryAttempt)
    if is_traced:
        from forj.worker.execution.traced_attempt import TracedAttempt

        wrappers.append(TracedAttempt)
    return type("ObservedAttempt", (*wrappers, base), {}) if wrappers else base


class QueueConsumer:
    """Times are monotonic seconds. Several threads use `held`, so each iterates over a copy."""

    def __init__(
        self,
        queue: Queue,
        worker_name: str,
        environment: Environment,
        reporter: OutcomeReporter,
        outages: OutageLog,
        on_idle: Callable[[], None],
    ) -> None:
        self.queue = queue
        self.maintenance = Maintenance(queue, environment, on_idle, self.look_again)
        self.reporter = reporter
        self.held: dict[Attempt, None] = {}  # claimed, and not yet settled in the store
        self.finished: list[Attempt] = []  # those of them that wait to be settled
        self.unanswered: list[str] = []  # the tokens of claims that got no reply
        self.poll_at = 0.0  # when there may be something to claim
        self.retry_at = 0.0  # during an outage, or while hooks catch up: when to try again
        self.has_backlog = False  # of ready jobs; only tracked for a non-blocking driver
        self.has_suspects = False  # in the store; see `ClaimBudget.suspects`
        self.suspect: Attempt | None = None  # the one that this consumer is running
        self.leases_taken_back = 0
        self.expiries = ExpiryLog(queue, environment.application.settings.app)
        self.counts = AttemptCounts()
        self.slots: Slots | None = None  # the pool that it fills
        self._journals = SharedJournals(queue, self.look_again)
        declared = environment.application.settings.app.jobs_by_name
        self._workflows = {name for name, spec in declared.items() if spec.workflow}
        self._environment = environment
        self._outages = outages
        self._calls = self._settling = 0  # exchanges under way, and the jobs that they settle
        self._inlines: set[Inline[Exchange, _Answer]] = set()  # replies that the loop awaits
        self._tokens = (f"{worker_name}/{number}" for number in itertools.count(1))
        self._lease = lease = environment.application.settings.lease
        self._lease_millis = to_millis(lease)
        self._renew_every = min(lease / 3, 0.5)  # often, as it carries cancellations and progress
        self._renewed_at = time.monotonic()
        self._trimmer = Trimmer(queue.jobs.trim, retention_of(queue, lease))
        self._failing_since: float | None = None

    @property
    def is_failing(self) -> bool:
        return self._failing_since is not None

    @property
    def unsettled(self) -> int:
        return len(self.finished) + self._settling

    @property
    def has_pending_exchange(self) -> bool:
        """Whether an exchange is under way, or is needed whatever slots are free."""
        return bool(self.finished or self.unanswered or self._calls)

    async def exchange(
        self, limit: int, takes_suspect: bool, most: int = CHUNK_SIZE
    ) -> list[Attempt]:
        """Settle up to `most` finished jobs and claim up to `limit`, in one call to the store.

        If the store is down it returns no jobs, and sets `retry_at`.
        """
        if limit and self.reporter.is_behind:
            limit, self.has_backlog = 0, False
            self.retry_at = time.monotonic() + _HOOKS_PAUSE
            if not self.finished and not self.unanswered:
                return []
        settling = self.finished[:most]
        del self.finished[:most]
        # A claim that got no reply may have taken jobs. Repeating its token returns them.
        is_repeat = bool(self.unanswered)
        token = self.unanswered.pop() if is_repeat else next(self._tokens)
        claim = Claim(token, min(limit, most), self._lease_millis, takes_suspect, is_repeat)
        if len(settling) >= LARGE_CLAIM and max(map(_TOOK, settling)) < _QUICK_JOB:
            claim = claim._replace(fewest_lanes=1)
        if not self.has_backlog:
            self.poll_at = math.inf  # so that a wake-up during the call is not overwritten after it
        answer = None
        self._calls += 1
        self._settling += len(settling)
        try:
            reply = self._send_from_loop(settling, claim)
            if reply:
                answer = await self._await_on_loop(reply, token)
            if answer is None:
                if reply:  # it was sent, and the reply was lost
                    claim = claim._replace(is_repeat=True)
                answer = await self.queue.store.call(partial(self._exchange, settling, claim))
        except StoreCorrupt:
            raise
        except QueueUnavailable as error:
            self._back_off(error)
            return []
        finally:
            self._calls -= 1
            self._settling -= len(settling)
            if answer is None:
                self.finished[:0] = settling
                self.unanswered.append(token)
                self.has_backlog = False

        result, claimed = answer
        self.reporter.add(self.queue, settling, result)
        for attempt in settling:
            self.held.pop(attempt, None)
        self._trimmer.count_settled(len(settling))
        self._plan_next_poll(result, was_non_blocking=reply is not None)
        if self._failing_since is not None or result.refused or result.lost:
            self._report(result, claim.is_repeat)
        if result.expired:
            self._calls += 1  # so that the worker does not exit before they are logged
            try:
                await self.expiries.add(result.expired)
            finally:
                self._calls -= 1
        return claimed

    def look_again(self) -> None:
        """This worker has readied jobs itself, so it need not wait for the store's wake-up."""
        self.poll_at = 0.0
        if self.slots:
            self.slots.reconsider()

    def renew_if_due(self, *, has_progress: bool = False) -> None:
        """Renew the held jobs' leases, and stop those that are lost or cancelled. Blocks."""
        now = time.monotonic()
        if now < self._renewed_at + self._renew_every and not has_progress:
            return
        self._read_pending_replies()
        attempts = {
            Lease(attempt.job.id, attempt.token, reported_progress(attempt.context)): attempt
            for attempt in self.held.copy()
            if attempt.stop_reason is not Stop.LEASE_LOST
        }
        leases = list(attempts)
        for start in range(0, len(leases), CHUNK_SIZE):
            renewal = self.queue.jobs.renew(leases[start : start + CHUNK_SIZE], self._lease_millis)
            for lease in renewal.refused:
                attempts[lease].stop(Stop.LEASE_LOST)
            for lease in renewal.cancelled:
                attempts[lease].stop(Stop.CANCELLED)
        self._renewed_at = now

    def may_have_expired(self) -> bool:
        """Whether the process has been frozen, or the store down, for most of a lease."""
        return time.monotonic() > self._renewed_at + self._lease * 0.9

    def try_renew(self) -> None:
        """Renew the leases if they are due. If the store is down, the jobs run on. Blocks."""
        with suppress(QueueUnavailable):  # the next exchange logs the outage
            self.renew_if_due()

    def hand_back_all(self) -> None:
        """Settle every held job from another thread, when the loop cannot. Blocks."""
        self._read_pending_replies()
        held = list(self.held.copy())
        settlements = [attempt.hand_back() for attempt in held]
        no_claim = Claim("none", 0, 0)
        for start in range(0, len(settlements), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            result = self.queue.jobs.exchange(settlements[chunk], no_claim)
            self.reporter.add(self.queue, held[chunk], result)
        for attempt in held:
            self.held.pop(attempt, None)

    def _exchange(self, settling: list[Attempt], claim: Claim) -> _Answer:
        """The usual way to make an exchange. It runs in the store's I/O thread."""
        # Renew first. After an outage or a freeze, the exchange would otherwise take back our own
        # leases. And a job's last progress, which a renewal carries, must be in before it ends.
        self.renew_if_due(has_progress=any(reported_progress(each.context) for each in settling))
        if self._trimmer.is_due(is_settling=bool(settling)):
            self._trimmer.trim()
        settlements = [attempt.settlement for attempt in settling if attempt.settlement]
        return self._hold(claim.token, self.queue.jobs.exchange(settlements, claim))

    def _send_from_loop(self, settling: list[Attempt], claim: Claim) -> Reply[Exchange] | None:
        """The quick way, which spares two thread wake-ups.

        Returns None unless the driver is non-blocking, and no renewal or trim has to come first.
        """
        driver = self.queue.store.non_blocking
        if driver is None or claim.is_repeat:
            return None
        must_renew = self.held and time.monotonic() >= self._renewed_at + self._renew_every
        if must_renew or self._trimmer.is_due(is_settling=bool(settling)):
            return None
        settlements = []
        for attempt in settling:
            if reported_progress(attempt.context) or attempt.settlement is None:
                return None
            settlements.append(attempt.settlement)
        return driver.send_exchange(self.queue.physical_name, settlements, claim)

    async def _await_on_loop(self, reply: Reply[Exchange], token: str) -> _Answer | None:
        inline = Inline(reply, partial(self._hold, token))
        self._inlines.add(inline)
        try:
            return await inline.answer()
        finally:
            self._inlines.remove(inline)

    def _read_pending_replies(self) -> None:
        """If the loop is blocked, the jobs in a reply that it has not read are not yet `held`."""
        for inline in self._inlines.copy():
            inline.rescue()

    def _hold(self, token: str, result: Exchange) -> _Answer:
        """Make an attempt of each claimed job. From here on its lease is renewed."""
        attempt_class, queue = _attempt_class(Attempt, is_tracing(), uses_sentry()), self.queue.name
        claimed = [
            self._workflow_attempt(job, token)
            if job.header.name in self._workflows
            else attempt_class(job, token, queue, self, self._environment)
            for job in result.claimed
        ]
        self.held.update(dict.fromkeys(claimed))
        return result, claimed

    def _workflow_attempt(self, job: ClaimedJob, token: str) -> Attempt:
        attempt_class = _attempt_class(WorkflowAttempt, is_tracing(), uses_sentry())
        attempt: WorkflowAttempt = attempt_class(
            job, token, self.queue.name, self, self._environment
        )
        attempt.journals, attempt.slots = self._journals, self.slots
        return attempt

    def _plan_next_poll(self, result: Exchange, *, was_non_blocking: bool) -> None:
        wait = _POLL_INTERVAL if result.next_due_in is None else result.next_due_in / 1_000
        self.poll_at = min(self.poll_at, time.monotonic() + min(wait, _POLL_INTERVAL))
        if self._trimmer.is_behind:
            self.poll_at = min(self.poll_at, self._trimmer.due_at)
        self.has_backlog = wait == 0 and (self.has_backlog or was_non_blocking)
        self.has_suspects = result.has_suspects
        self.maintenance.expect(result.next_task_in)

    def _back_off(self, error: QueueUnavailable) -> None:
        """The pause is half of the outage so far, but short enough to keep the leases."""
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
            self._outages.failed(self.queue, error)
        longest = min(_LONGEST_RETRY_PAUSE, self._lease / 6)
        self.retry_at = now + min(max((now - self._failing_since) / 2, 0.05), longest)

    def _report(self, result: Exchange, was_repeat: bool) -> None:
        name = self.queue.name
        if self._failing_since is not None:
            self._outages.recovered(self.queue)
            self._failing_since = None
        if not was_repeat:  # a repeated settlement is refused only because the first one counted
            message = 'job %s in queue "%s" had lost its lease, so this attempt does not count'
            for job_id in result.refused:
                log.warning(message, job_id, name)
        if result.lost:
            self.leases_taken_back += len(result.lost)
            log.warning(
                'took back %d job(s) in queue "%s" from a worker that stopped answering: %s',
                len(result.lost),
                name,
                ", ".join(result.lost[:5]) + (", ..." if len(result.lost) > 5 else ""),
            )
