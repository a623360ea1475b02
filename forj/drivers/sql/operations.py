"""The operations that move many jobs, on one queue within one transaction."""

from collections.abc import Sequence

from forj.core.controls import parse_term
from forj.core.records import State, decode_header, status_of
from forj.drivers.protocol import (
    PAUSED,
    PINNED_PAUSE,
    REMINDER,
    STEP,
    SUSPECT_AFTER_LOSSES,
    WAIT_SAMPLE,
    ChoreDone,
    Chores,
    Claim,
    ClaimedJob,
    Duplicate,
    Exchange,
    NewJob,
    Refresh,
    Relay,
    Reminder,
    Retention,
    Settlement,
)
from forj.drivers.sql.controls import Controller
from forj.drivers.sql.database import Transaction
from forj.drivers.sql.registers import Registers
from forj.drivers.sql.tables import QueueTables
from forj.drivers.sql.transitions import ENDED, Job

_TIMED: tuple[State, ...] = ("running", "retrying", "delayed")
_READY: tuple[State, ...] = ("waiting", "suspect", "parked")
_PARKING_PAGE = 100


class OpenQueue:
    tables_class = QueueTables
    registers_class = Registers

    def __init__(self, transaction: Transaction, queue: str) -> None:
        self.now = transaction.now
        self.tables = self.tables_class(transaction, queue)
        self.registers = self.registers_class(transaction, queue)
        self.controller = Controller(self.tables, self.registers)
        self._waited: dict[str, int] = {}  # by the jobs that this transaction has started

    def push(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        twins = self.insert(jobs)
        # What could not start anyway is parked at once, so that no claim has to step over it.
        ids = [job.id for index, job in enumerate(jobs) if job.controls and index not in twins]
        limited = self.tables.by_id(ids).values()
        self.controller.prepare(limited)
        park = self.controller.park_if_blocked
        self.tables.save([job for job in limited if job.state == "waiting" and park(job)])
        return twins

    def lock(self) -> None:
        """Have the queue alone, where a dispatch's transaction has not had it from the start."""

    def count_unfinished(self) -> int:
        return sum(jobs for state, jobs in self.tables.counts().items() if state not in ENDED)

    def insert(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        tables = self.tables
        retired = tables.taken_ids([job.id for job in jobs if job.header.nonce])
        taken = {*tables.by_id([job.id for job in jobs]), *retired}
        fresh, twins = [], {}
        for index, job in enumerate(jobs):
            is_new = job.id not in taken
            holder = job.id
            if is_new and job.controls:
                holder = self.controller.take_unique_key(job.id, job.controls)
            if is_new and holder == job.id:
                taken.add(job.id)
                fresh.append(job)
            else:
                twins[index] = holder
        tables.insert(fresh)
        stored = list(tables.by_id(list(twins.values())).values())
        bodies = tables.bodies(stored, payloads=False) if stored else []
        headers = {job.id: decode_header(b.header) for job, b in zip(stored, bodies, strict=True)}
        headers |= {job_id: decode_header(header) for job_id, header in retired.items()}
        return {index: Duplicate(twin, headers.get(twin)) for index, twin in twins.items()}

    def exchange(self, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        tables, registers = self.tables, self.registers
        refused = self._settle(settlements)
        # A repeat's jobs are renewed first, lest this very call take them back.
        claimed = tables.held_by(claim.token) if claim.is_repeat else []
        for job in claimed:
            job.start(claim.token, claim.lease, self.now)
        tables.save_started(claimed)
        lost = self._advance(claim.max_attempts)
        if registers.note(PAUSED) is not None:
            return Exchange(
                self._describe(claimed), refused, lost, False, None, registers.next_chore_in()
            )
        started = self._describe(claimed) if claimed else self._claim(claim)

        heads = tables.heads(("waiting", "suspect", *_TIMED))
        waits = [max(heads[state] - self.now, 0) for state in _TIMED if state in heads]
        if "waiting" in heads:
            waits.append(0)
        elif (timer := registers.next_timer_in()) is not None:
            waits.append(timer)
        return Exchange(
            started,
            refused,
            lost,
            "suspect" in heads,
            min(waits, default=None),
            registers.next_chore_in(),
        )

    def chores(self, done: Sequence[ChoreDone], limit: int, lease: int) -> Chores:
        for name, again_in in done:
            is_needed = False
            if name.startswith("f/"):
                is_needed = self.controller.is_in_use(term := parse_term(name))
                self.registers.arm(term, self.now)  # its value may have risen
                self.tables.has_new_work = True
            self.registers.postpone_chore(name, (again_in or 0) if is_needed else again_in)
        taken: list[Relay | Refresh | Reminder] = []
        for name, state, header, result in self.registers.due_chores(limit):
            self.registers.postpone_chore(name, lease)
            if name.startswith(REMINDER):
                taken.append(Reminder(name))
            elif state is None:
                taken.append(Refresh(name, self.controller.is_in_use(parse_term(name))))
            else:
                status = status_of(state, is_due=False)
                taken.append(Relay(name, decode_header(header), status, result or b""))
        return Chores(taken, self.registers.next_chore_in())

    def trim(self, retention: Retention) -> int:
        tables, counts = self.tables, self.tables.counts()
        excess = counts["succeeded"] + counts["cancelled"] - retention.limit
        too_old = self.now - retention.age
        newest = max(too_old, self.now - retention.spared_age) if excess > 0 else too_old
        ended = tables.ended_by("succeeded", STEP, newest)
        ended = sorted(ended + tables.ended_by("cancelled", STEP, newest))
        doomed = [
            job for n, job in enumerate(ended[:STEP]) if n < excess or job.position <= too_old
        ]
        tables.keep_chosen_ids([job for job in doomed if job.position > too_old])
        if retention.failed_age is not None:
            doomed += tables.ended_by("failed", STEP - len(doomed), self.now - retention.failed_age)
        tables.delete(doomed)
        return max(len(doomed), tables.free_ids(too_old), self.registers.drop_expired_notes())

    def longest_wait(self) -> int | None:
        ready_since = list(self.tables.heads(("delayed", "retrying")).values())
        for state in _READY:
            priority = -1
            while jobs := self.tables.first_after(state, WAIT_SAMPLE, priority):
                ready_since += [job.changed_at for job in jobs]
                priority = jobs[-1].priority
        return max((self.now - since for since in ready_since if since <= self.now), default=None)

    def _settle(self, settlements: Sequence[Settlement]) -> list[str]:
        jobs = self.tables.by_id([settlement.id for settlement in settlements])
        settled, results, refused = [], [], []
        for settlement in settlements:
            job = jobs.get(settlement.id)
            if job is None or not job.is_held_by(settlement.token):
                refused.append(settlement.id)
                continue
            job.settle(settlement, self.now)
            settled.append(job)
            if settlement.result:
                results.append((settlement.result, job.seq))
        if results:
            self.tables.save_results(results)
        self.controller.save(settled)
        return refused

    def _advance(self, max_attempts: int) -> list[str]:
        """Move what time has moved, and return the ids whose lease was lost."""
        lost = []
        for state, head in self.tables.heads(_TIMED).items():
            if head > self.now:
                continue
            jobs = self.tables.first(state, STEP, self.now)
            for job in jobs:
                if state != "running":
                    job.make_ready(job.due_at)
                    continue
                lost.append(job.id)
                if max_attempts:
                    job.expire(max_attempts, self.now)
                else:
                    job.lose(self.now)
            self.controller.save(jobs)
        self.controller.run_timers()
        return lost

    def _claim(self, claim: Claim) -> list[ClaimedJob]:
        jobs = self._take("suspect", min(claim.takes_suspect, claim.limit), claim)
        return self._describe(jobs + self._take("waiting", claim.limit - len(jobs), claim))

    def _take(self, state: State, limit: int, claim: Claim) -> list[Job]:
        """Start jobs from the head of a state, and park up to STEP that their limits hold back."""
        started: list[Job] = []
        parked = 0
        while len(started) < limit and parked < STEP:
            page = max(limit - len(started), _PARKING_PAGE if parked else 0)
            started_before, blocked = len(started), []
            if claim.only:
                head = [job for job in self.tables.in_order(claim.only) if job.state == state]
            else:
                head = self.tables.first(state, page)
            self.controller.prepare(head)
            pinned = self.tables.pinned(head)
            for job in head:
                if len(started) == limit:
                    break
                if job.controls and self.controller.park_if_blocked(job):
                    blocked.append(job)
                    continue
                if job.seq in pinned:
                    job.postpone(self.now + PINNED_PAUSE)
                    blocked.append(job)
                    continue
                if job.controls:
                    self.controller.take_slots(job)
                self._waited[job.id] = max(self.now - job.changed_at, 0)
                job.start(claim.token, claim.lease, self.now)
                started.append(job)
            self.tables.save_started(started[started_before:])
            self.controller.save(blocked)
            parked += len(blocked)
            if not blocked:
                break
        return started

    def _describe(self, jobs: list[Job]) -> list[ClaimedJob]:
        bodies = self.tables.bodies(jobs, payloads=True) if jobs else []
        return [
            ClaimedJob(
                job.id,
                decode_header(body.header),
                body.payload or b"",
                job.attempts + 1,
                self._waited.get(job.id),
                job.losses >= SUSPECT_AFTER_LOSSES,
                job.unknown_since and self.now - job.unknown_since,
            )
            for job, body in zip(jobs, bodies, strict=True)
        ]
