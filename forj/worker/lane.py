"""One queue in one worker: the jobs that it holds there, and its dealings with the store."""

import itertools
import logging
import math
import os
import re
import socket
import time
from contextlib import suppress
from functools import partial

from forj.client.tracing import is_tracing
from forj.core.context import reported_progress
from forj.core.durations import to_millis
from forj.core.errors import QueueUnavailable, StoreCorrupt
from forj.drivers.protocol import STEP, Claim, Exchange, Lease, Reply
from forj.queues.inline import Inline
from forj.queues.manager import Queue
from forj.queues.throughput import AttemptCounts
from forj.queues.trimming import Trimmer, retention_of
from forj.worker.attempt import Attempt, Runner, Stop
from forj.worker.chores import Chores
from forj.worker.outages import OutageLog

log = logging.getLogger("forj.worker")

_POLL_INTERVAL = 2.0  # beneath the store's wake-ups, which may be missed
_LONGEST_RETRY_PAUSE = 2.0


def new_worker_name() -> str:
    host = re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname())
    return f"{host}:{os.getpid()}:{os.urandom(3).hex()}"


def _attempt_class() -> type[Attempt]:
    if not is_tracing():
        return Attempt
    from forj.worker.traced import TracedAttempt

    return TracedAttempt


class Lane:
    """Times are monotonic seconds. Several threads use `held`, so each walks only a copy."""

    def __init__(
        self,
        queue: Queue,
        worker_name: str,
        lease: float,
        runner: Runner,
        outages: OutageLog,
        chores: Chores,
    ) -> None:
        self.queue = queue
        self.chores = chores
        self.held: dict[Attempt, None] = {}  # claimed, and not yet settled in the store
        self.finished: list[Attempt] = []  # those of them that wait to be settled
        self.poll_at = 0.0  # when there may be something to claim
        self.has_suspects = False
        self.suspect: Attempt | None = None  # the one that the process is running, if it is here
        self.retry_at = 0.0  # during an outage: when to try again
        self.unanswered: list[str] = []  # the tokens of claims that must be repeated
        self.has_backlog = False  # of ready jobs, in a store that answers on the loop
        self.leases_taken_back = 0
        self.tally = AttemptCounts()
        self._driver = queue.store.driver
        self._calls = self._settling = 0  # exchanges under way, and the jobs that they settle
        self._inlines: set[Inline[Exchange, tuple[Exchange, list[Attempt]]]] = set()
        self._lease, self._lease_millis = lease, to_millis(lease)
        self._runner = runner
        runner.leases[queue.name] = self
        self._outages = outages
        self._tokens = (f"{worker_name}/{number}" for number in itertools.count(1))
        self._renew_every = min(lease / 3, 0.5)  # it also carries cancellations and progress
        self._renewed_at = time.monotonic()
        self._trimmer = Trimmer(
            partial(self._driver.trim, queue.physical_name), retention_of(queue, lease)
        )
        self._failing_since: float | None = None

    @property
    def is_failing(self) -> bool:
        return self._failing_since is not None

    @property
    def unsettled(self) -> int:
        return len(self.finished) + self._settling

    @property
    def is_talking(self) -> bool:
        """Whether it has something to tell its store, or to hear from it."""
        return bool(self.finished or self.unanswered or self._calls)

    async def exchange(self, limit: int, takes_suspect: bool, most: int = STEP) -> list[Attempt]:
        """Settle what has finished, and claim up to `limit` jobs; none if the store is away."""
        settling, self.finished[:most] = self.finished[:most], []
        is_repeat = bool(self.unanswered)
        token = self.unanswered.pop() if is_repeat else next(self._tokens)
        claim = Claim(token, min(limit, most), self._lease_millis, takes_suspect, is_repeat)
        if not self.has_backlog:
            self.poll_at = math.inf  # so that a wake-up during the call is not overwritten after it
        answer = None
        self._calls, self._settling = self._calls + 1, self._settling + len(settling)
        try:
            if reply := self._send(settling, claim):
                answer = await self._await(reply, token)
            if answer is None:
                is_repeat = is_repeat or reply is not None
                exchange = partial(self._exchange, settling, claim._replace(is_repeat=is_repeat))
                answer = await self.queue.store.call(exchange)
        except StoreCorrupt:
            raise
        except QueueUnavailable as error:
            self._back_off(error)
            return []
        finally:
            self._calls, self._settling = self._calls - 1, self._settling - len(settling)
            if answer is None:
                self.finished[:0], self.has_backlog = settling, False
                self.unanswered.append(token)

        result, claimed = answer
        wait = _POLL_INTERVAL if result.next_due_in is None else result.next_due_in / 1_000
        self.poll_at = min(self.poll_at, time.monotonic() + min(wait, _POLL_INTERVAL))
        self._trimmer.count_settled(len(settling))
        if self._trimmer.is_behind:
            self.poll_at = min(self.poll_at, self._trimmer.due_at)
        self.has_backlog = not wait and (self.has_backlog or reply is not None)
        self.has_suspects = result.has_suspects
        self.chores.expect(result.next_chore_in)
        for attempt in settling:
            self.held.pop(attempt, None)
        if self._failing_since is not None or result.refused or result.lost:
            self._report(result, is_repeat)
        return claimed

    def renew_if_due(self, *, has_news: bool = False) -> None:
        """Blocks. Stops the handlers of jobs that are no longer this worker's, or are cancelled."""
        now = time.monotonic()
        if now < self._renewed_at + self._renew_every and not has_news:
            return
        for inline in self._inlines.copy():
            inline.rescue()  # or a blocked loop would let what it has just claimed expire
        attempts = {
            Lease(attempt.job.id, attempt.token, reported_progress(attempt.context)): attempt
            for attempt in self.held.copy()
            if attempt.stop_reason is not Stop.LEASE_LOST
        }
        leases = list(attempts)
        for start in range(0, len(leases), STEP):
            renewal = self._driver.renew(
                self.queue.physical_name, leases[start : start + STEP], self._lease_millis
            )
            for lease in renewal.refused:
                attempts[lease].stop(Stop.LEASE_LOST)
            for lease in renewal.cancelled:
                attempts[lease].stop(Stop.CANCELLED)
        self._renewed_at = now

    def may_have_expired(self) -> bool:
        """Whether the process has stood still, or lost the store, for most of a lease."""
        return time.monotonic() > self._renewed_at + self._lease * 0.9

    def confirm(self) -> None:
        """Blocks. Where the store cannot say, the jobs count as held: they run at least once."""
        with suppress(QueueUnavailable):
            self.renew_if_due()

    def hand_back_all(self) -> None:
        """Blocks. Settles every held job from another thread, when the loop cannot."""
        for inline in self._inlines.copy():
            inline.rescue()
        settlements = []
        for attempt in (held := self.held.copy()):
            attempt.stop(Stop.SHUTDOWN)
            if attempt.settlement is None:
                attempt.give_up()
            assert attempt.settlement is not None
            settlements.append(attempt.settlement)
        for start in range(0, len(settlements), STEP):
            nothing = Claim("none", 0, 0)
            self._driver.exchange(
                self.queue.physical_name, settlements[start : start + STEP], nothing
            )
        for attempt in held:
            self.held.pop(attempt, None)

    def _exchange(self, settling: list[Attempt], claim: Claim) -> tuple[Exchange, list[Attempt]]:
        """Runs in the store's I/O thread."""
        # After an outage or a freeze, the exchange would otherwise take back our own leases.
        # A renewal also carries progress, whose last report must be in before the job ends.
        self.renew_if_due(has_news=any(reported_progress(each.context) for each in settling))
        if self._trimmer.is_due(is_settling=bool(settling)):
            self._trimmer.trim()
        settlements = [attempt.settlement for attempt in settling if attempt.settlement]
        return self._hold(
            claim.token, self._driver.exchange(self.queue.physical_name, settlements, claim)
        )

    def _send(self, settling: list[Attempt], claim: Claim) -> Reply[Exchange] | None:
        """The same from the loop, where the driver can, and nothing that blocks must come first."""
        now, prompt = time.monotonic(), self.queue.store.prompt
        is_behind = bool(self.held) and now >= self._renewed_at + self._renew_every
        if prompt is None or claim.is_repeat or is_behind:
            return None
        if self._trimmer.is_due(is_settling=bool(settling)):
            return None
        settlements = []
        for attempt in settling:
            if reported_progress(attempt.context) or attempt.settlement is None:
                return None
            settlements.append(attempt.settlement)
        return prompt.send_exchange(self.queue.physical_name, settlements, claim)

    async def _await(
        self, reply: Reply[Exchange], token: str
    ) -> tuple[Exchange, list[Attempt]] | None:
        self._inlines.add(inline := Inline(reply, partial(self._hold, token)))
        try:
            return await inline.answer()
        finally:
            self._inlines.remove(inline)

    def _hold(self, token: str, result: Exchange) -> tuple[Exchange, list[Attempt]]:
        """From here on their leases are renewed, even if the loop is blocked."""
        kind, queue, runner = _attempt_class(), self.queue.name, self._runner
        claimed = [kind(job, token, queue, runner) for job in result.claimed]
        self.held.update(dict.fromkeys(claimed))
        return result, claimed

    def _back_off(self, error: QueueUnavailable) -> None:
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
        # A repeated settlement is refused because the first one counted.
        for job_id in () if was_repeat else result.refused:
            log.warning(
                'job %s in queue "%s" had lost its lease, so this attempt does not count',
                job_id,
                name,
            )
        if result.lost:
            self.leases_taken_back += len(result.lost)
            log.warning(
                'took back %d job(s) in queue "%s" from a worker that stopped answering: %s',
                len(result.lost),
                name,
                ", ".join(result.lost[:5]) + (", ..." if len(result.lost) > 5 else ""),
            )
