"""A worker's one call: settle, move what time has moved, and claim. It mirrors `exchange.lua`."""

from collections.abc import Sequence

from forj.core.records import State, decode_header
from forj.drivers.protocol.jobs import Claim, ClaimedJob, Exchange, Settlement
from forj.drivers.protocol.journal import Awaited
from forj.drivers.protocol.rules import (
    CHUNK_SIZE,
    ONLY_CONTINUES,
    PARKING_PAGE,
    PAUSED,
    PAUSED_TENANTS,
)
from forj.drivers.sql.open_queue import OpenQueue
from forj.drivers.sql.transitions import Job
from forj.drivers.sql.turns import Served

_TIMED: tuple[State, ...] = ("running", "retrying", "delayed")


class SqlExchange:
    def __init__(self, queue: OpenQueue, claim: Claim, served: Served) -> None:
        self._queue = queue
        self._jobs = queue.jobs
        self._controls = queue.controls
        self._now = queue.now
        self._claim = claim
        self._served = served
        self.has_settled_plain_jobs = False  # and no others
        self._waited: dict[str, int] = {}  # by the ids that this exchange has started

    def run(self, settlements: Sequence[Settlement]) -> Exchange:
        return self.go_on(self.settle(settlements))

    def go_on(self, refused: list[str]) -> Exchange:
        """All that follows `settle`."""
        claimed = self._repeat_claim() if self._claim.is_repeat else []
        lost = self._advance()
        self._queue.kv.preload((PAUSED, PAUSED_TENANTS))
        if self._queue.kv.get(PAUSED) is not None:
            next_task_in = self._queue.tasks.next_in()
            return Exchange(claimed, refused, lost, False, None, next_task_in, self._jobs.expired)
        claimed = claimed or self._start_jobs()

        heads = self._jobs.heads(("waiting", "suspect", *_TIMED))
        waits = [max(heads[state] - self._now, 0) for state in _TIMED if state in heads]
        if "waiting" in heads:
            waits.append(0)
        elif (timer_in := self._controls.next_timer_in()) is not None:
            waits.append(timer_in)
        next_due_in, next_task_in = min(waits, default=None), self._queue.tasks.next_in()
        has_suspects, expired = "suspect" in heads, self._jobs.expired
        return Exchange(claimed, refused, lost, has_suspects, next_due_in, next_task_in, expired)

    def settle(self, settlements: Sequence[Settlement]) -> list[str]:
        """Returns the ids that were refused."""
        jobs = self._jobs.by_id([settlement.id for settlement in settlements])
        settled, results, suspended, refused = [], [], [], []
        for settlement in settlements:
            job = jobs.get(settlement.id)
            if job is None or not job.is_held_by(settlement.token):
                refused.append(settlement.id)
                continue
            job.settle(settlement, self._now)
            settled.append(job)
            if settlement.outcome == "suspended":
                suspended.append((job, Awaited.decode(settlement.result)))
            elif settlement.result:
                results.append((settlement.result, job.seq))
        if suspended:
            self._queue.journal.wake_if_overtaken(suspended)
        self._jobs.save_results(results)
        self._controls.save(settled)
        plain = ("", ONLY_CONTINUES)
        self.has_settled_plain_jobs = bool(settled) and all(j.controls in plain for j in settled)
        return refused

    def _repeat_claim(self) -> list[ClaimedJob]:
        """The worker never got the reply to this claim, so hand it the same jobs again.

        Their leases start afresh. Otherwise `_advance` might find them expired.
        """
        jobs = self._controls.repeat(self._jobs.held_by(self._claim.token))
        for job in jobs:
            job.start(self._claim.token, self._claim.lease, self._now)
        self._jobs.save_started(jobs)
        return self._as_claimed(jobs)

    def _advance(self) -> list[str]:
        """Take back expired leases and ready what is due. Returns the ids whose lease was lost."""
        lost = []
        for state, head in self._jobs.heads(_TIMED).items():
            if head > self._now:
                continue
            jobs = self._jobs.first(state, CHUNK_SIZE, self._now)
            for job in jobs:
                if state == "running":
                    job.lose(self._claim.max_attempts, self._now)
                    lost.append(job.id)
                else:
                    job.make_ready(job.due_at)
            self._controls.save(jobs)
        self._controls.run_timers()
        return lost

    def _start_jobs(self) -> list[ClaimedJob]:
        limit = self._claim.limit
        jobs = self._start_from("suspect", min(self._claim.takes_suspect, limit))
        jobs += self._start_from("waiting", limit - len(jobs))
        return self._as_claimed(jobs)

    def _start_from(self, state: State, limit: int) -> list[Job]:
        """Start jobs from the head of a state. Step over up to a chunk of held-back ones."""
        started: list[Job] = []
        stepped_over = 0
        while len(started) < limit and stepped_over < CHUNK_SIZE:
            page = max(limit - len(started), PARKING_PAGE if stepped_over else 0)
            starting: list[Job] = []
            held_back = []
            for job in self._candidates(state, page):
                if len(started) + len(starting) == limit:
                    break
                if state == "waiting":
                    self._served.note([job.position])
                if not self._controls.start(job):
                    held_back.append(job)
                    continue
                self._waited[job.id] = max(self._now - job.changed_at, 0)
                job.start(self._claim.token, self._claim.lease, self._now)
                starting.append(job)
            self._jobs.save_started(starting)
            self._controls.save(held_back)
            started += starting
            stepped_over += len(held_back)
            if not held_back:
                break
        return started

    def _candidates(self, state: State, count: int) -> list[Job]:
        if self._claim.only:
            jobs = [job for job in self._jobs.in_order(self._claim.only) if job.state == state]
        elif state == "waiting" and self._jobs.has_lanes():
            jobs = self._jobs.by_seq([turn.seq for turn in self._jobs.in_turn(count, self._served)])
        else:
            jobs = self._jobs.first(state, count)
        self._controls.prepare_claim(jobs)
        return jobs

    def _as_claimed(self, jobs: list[Job]) -> list[ClaimedJob]:
        return [
            ClaimedJob(
                job.id,
                decode_header(body.header),
                body.payload or b"",
                job.attempts + 1,
                self._waited.get(job.id),
                job.is_suspect,
                job.unknown_since and self._now - job.unknown_since,
            )
            for job, body in zip(jobs, self._jobs.bodies(jobs, payloads=True), strict=True)
        ]
