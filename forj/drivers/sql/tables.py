"""One queue's jobs within one transaction. All SQL that changes jobs is here."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields
from itertools import starmap
from operator import attrgetter
from typing import Any, NamedTuple

from forj.core.records import State, decode_header
from forj.drivers.labels import labels_of
from forj.drivers.protocol import STEP, NewJob
from forj.drivers.sql.database import Transaction
from forj.drivers.sql.transitions import Job

_COLUMNS = [column.name for column in fields(Job)]
_MUTABLE = _COLUMNS[_COLUMNS.index("state") :]
SELECT_JOBS = f"SELECT {', '.join(_COLUMNS)} FROM forj_jobs WHERE"
_UPDATE = f"UPDATE forj_jobs SET {', '.join(f'{name} = ?' for name in _MUTABLE)} WHERE seq = ?"
_update_values = attrgetter(*_MUTABLE, "seq")
FOREVER = 2**62


class Body(NamedTuple):
    seq: int
    header: bytes
    result: bytes | None
    payload: bytes | None


class Ended(NamedTuple):
    """As much of a finished job as its removal needs. These sort oldest first."""

    position: int
    seq: int
    state: State
    tenant: str | None


def queue_names(transaction: Transaction) -> list[str]:
    return sorted(name for (name,) in transaction.query("SELECT DISTINCT queue FROM forj_counts"))


class QueueTables:
    """Loads jobs and saves them, keeping the counts in step with their states."""

    select_by_id = SELECT_JOBS + " queue = ? AND id {}"
    add_to_count = (
        "INSERT INTO forj_counts VALUES (?, ?, ?) "
        "ON CONFLICT (queue, state) DO UPDATE SET jobs = jobs + excluded.jobs"
    )

    def __init__(self, transaction: Transaction, queue: str) -> None:
        self.now = transaction.now
        self.has_new_work = False
        self._transaction = transaction
        self._queue = queue
        self._stored_states: dict[int, State] = {}
        self._deltas: Counter[State] = Counter()
        self._tenant_deltas: Counter[tuple[str, State]] = Counter()
        self._parked_on: dict[int, str] = {}
        self._parked_deltas: Counter[str] = Counter()

    def by_id(self, ids: Sequence[str]) -> dict[str, Job]:
        rows = self._transaction.look_up(self.select_by_id, self._queue, ids)
        return {job.id: job for job in self._jobs(rows)}

    def in_order(self, ids: Sequence[str]) -> list[Job]:
        jobs = self.by_id(ids)
        return [jobs[job_id] for job_id in dict.fromkeys(ids) if job_id in jobs]

    def last_ids(self, state: State, offset: int, limit: int) -> list[str]:
        rows = self._transaction.query(
            "SELECT id FROM forj_jobs WHERE queue = ? AND state = ? "
            "ORDER BY position DESC, seq DESC LIMIT ? OFFSET ?",
            (self._queue, state, limit, offset),
        )
        return [job_id for (job_id,) in rows]

    def first_after(self, state: State, limit: int, position: int) -> list[Job]:
        condition = "state = ? AND position > ? ORDER BY position, seq LIMIT ?"
        return self._load(condition, (state, position, limit))

    def first(self, state: State, limit: int, up_to: int = FOREVER) -> list[Job]:
        """The jobs at the head of a state, as far as the position `up_to`."""
        condition = "state = ? AND position <= ? ORDER BY position, seq LIMIT ?"
        return self._load(condition, (state, up_to, limit))

    def ended_by(self, state: State, limit: int, time: int) -> list[Ended]:
        rows = self._transaction.query(
            "SELECT position, seq, state, tenant FROM forj_jobs "
            "WHERE queue = ? AND state = ? AND position <= ? ORDER BY position, seq LIMIT ?",
            (self._queue, state, time, limit),
        )
        return list(map(Ended._make, rows))

    def held_by(self, token: str) -> list[Job]:
        return self._load("state = 'running' AND token = ? ORDER BY priority, seq", (token,))

    def parked_on(self, key: str, limit: int) -> list[Job]:
        first = "SELECT seq FROM forj_waiters WHERE queue = ? AND key = ? ORDER BY priority, seq"
        rows = limit > 0 and self._transaction.query(f"{first} LIMIT ?", (self._queue, key, limit))
        if not rows:
            return []
        among, values = self._transaction.among([seq for (seq,) in rows])
        return self._jobs(self._transaction.query(f"{SELECT_JOBS} seq {among}", values))

    def pinned(self, jobs: Sequence[Job]) -> set[int]:
        """The `seq` of each job that must not start until an application's transaction ends."""
        return set()

    def taken_ids(self, ids: Sequence[str]) -> dict[str, bytes]:
        """The headers of those that are still taken, although their jobs have been removed."""
        sql = "SELECT id, header FROM forj_taken_ids WHERE queue = ? AND id {}"
        return dict(self._transaction.look_up(sql, self._queue, ids))

    def keep_chosen_ids(self, jobs: Sequence[Ended]) -> None:
        """Call it before the jobs are deleted."""
        if not jobs:
            return
        among, values = self._transaction.among([job.seq for job in jobs])
        sql = f"SELECT seq, header FROM forj_bodies WHERE seq {among}"
        self._transaction.execute_many(
            "INSERT INTO forj_taken_ids SELECT queue, id, position, ? FROM forj_jobs WHERE seq = ? "
            "ON CONFLICT DO NOTHING",
            [
                (header, seq)
                for seq, header in self._transaction.query(sql, values)
                if decode_header(header).nonce
            ],
        )

    def free_ids(self, ended_by: int) -> int:
        sql = "SELECT queue, id FROM forj_taken_ids WHERE queue = ? AND ended_at <= ? LIMIT ?"
        expired = self._transaction.query(sql, (self._queue, ended_by, STEP))
        sql = "DELETE FROM forj_taken_ids WHERE queue = ? AND id = ?"
        self._transaction.execute_many(sql, expired)
        return len(expired)

    def heads(self, states: Sequence[State]) -> dict[State, int]:
        """The first position in each of these states that has any job."""
        head = "(SELECT min(position) FROM forj_jobs WHERE queue = ? AND state = ?)"
        (positions,) = self._transaction.query(
            f"SELECT {', '.join([head] * len(states))}",
            [value for state in states for value in (self._queue, state)],
        )
        return {s: p for s, p in zip(states, positions, strict=True) if p is not None}

    def bodies(self, jobs: Sequence[Job], *, payloads: bool) -> list[Body]:
        seqs = [job.seq for job in jobs]
        among, values = self._transaction.among(seqs)
        rows = self._transaction.query(
            f"SELECT seq, header, result, {'payload' if payloads else 'NULL'} "
            f"FROM forj_bodies WHERE seq {among}",
            values,
        )
        found = {row[0]: row for row in rows}
        return [Body._make(found[seq]) for seq in seqs]

    def counts(self) -> Counter[State]:
        sql = "SELECT state, jobs FROM forj_counts WHERE queue = ?"
        return Counter(dict(self._transaction.query(sql, (self._queue,))))

    def count_due(self, state: State) -> int:
        sql = "SELECT count(*) FROM forj_jobs WHERE queue = ? AND state = ? AND position <= ?"
        return int(self._transaction.query(sql, (self._queue, state, self.now))[0][0])

    def insert(self, jobs: Sequence[NewJob]) -> None:
        now = self.now
        ((last,),) = self._transaction.query("SELECT coalesce(max(seq), 0) FROM forj_jobs")
        rows, bodies, labels = [], [], []
        for seq, (job_id, header, payload, priority, delay, at, controls) in enumerate(
            jobs, last + 1
        ):
            due_at = max(now + delay, at)
            state: State = "delayed" if due_at > now else "waiting"
            fixed = (seq, self._queue, job_id, header.name, header.tenant, priority, now, controls)
            position, recency = due_at if due_at > now else priority, header.tenant and -now
            rows.append((*fixed, state, position, now, due_at, recency))
            bodies.append((seq, header.encoded, payload))
            self._deltas[state] += 1
            if header.tenant:
                self._tenant_deltas[header.tenant, state] += 1
            if header.metadata:
                labels += [(seq, label, self._queue) for label in labels_of(header)]
        self._transaction.execute_many(
            "INSERT INTO forj_jobs (seq, queue, id, name, tenant, priority, enqueued_at, controls, "
            "state, position, changed_at, due_at, recency) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            rows,
        )
        self._transaction.execute_many(
            "INSERT INTO forj_bodies (seq, header, payload) VALUES (?, ?, ?)", bodies
        )
        if labels:
            self._transaction.execute_many("INSERT INTO forj_labels VALUES (?, ?, ?)", labels)
        self.has_new_work |= bool(jobs)

    def save(self, jobs: Sequence[Job]) -> list[tuple[Job, State]]:
        """Returns each job with controls that has changed its state, and the state that it left."""
        if not jobs:
            return []
        stored = self._stored_states
        moved = [
            (job, stored[job.seq]) for job in jobs if job.controls and job.state != stored[job.seq]
        ]
        self._move_tenants(jobs)
        entered = Counter([job.state for job in jobs])
        self._deltas.update(entered)
        self._deltas.subtract(Counter([stored[job.seq] for job in jobs]))
        stored.update({job.seq: job.state for job in jobs})
        self.has_new_work |= not entered.keys().isdisjoint(
            ("waiting", "suspect", "delayed", "retrying")
        )
        self._update(jobs)
        for job, left in moved:
            if left == "parked":
                self._transaction.execute("DELETE FROM forj_waiters WHERE seq = ?", (job.seq,))
                self._parked_deltas[self._parked_on.pop(job.seq)] -= 1
            elif job.state == "parked":
                waiter = (job.seq, self._queue, job.token, job.priority)
                self._transaction.execute("INSERT INTO forj_waiters VALUES (?, ?, ?, ?)", waiter)
                self._parked_on[job.seq] = job.token
                self._parked_deltas[job.token] += 1
        return moved

    def save_started(self, jobs: Sequence[Job]) -> None:
        """The jobs of one claim have all changed alike, so one statement saves them."""
        if not jobs:
            return
        self._deltas.subtract(Counter([self._stored_states[job.seq] for job in jobs]))
        self._move_tenants(jobs)
        self._deltas["running"] += len(jobs)
        seqs, started = [job.seq for job in jobs], jobs[0]
        self._stored_states.update(dict.fromkeys(seqs, "running"))
        self._start(seqs, started.token, started.position)

    def save_results(self, results: Iterable[tuple[bytes, int]]) -> None:
        self._transaction.execute_many("UPDATE forj_bodies SET result = ? WHERE seq = ?", results)

    def delete(self, jobs: Sequence[Job | Ended]) -> None:
        self._deltas.subtract(job.state for job in jobs)
        self._tenant_deltas.subtract((job.tenant, job.state) for job in jobs if job.tenant)
        among, values = self._transaction.among([job.seq for job in jobs])
        for table in ("forj_jobs", "forj_bodies", "forj_labels") if jobs else ():
            self._transaction.execute(f"DELETE FROM {table} WHERE seq {among}", values)

    def save_counts(self) -> None:
        if changes := [(self._queue, state, n) for state, n in self._deltas.items() if n]:
            self._transaction.execute_many(self.add_to_count, changes)
        if by_tenant := [(self._queue, *key, n) for key, n in self._tenant_deltas.items() if n]:
            self._count_tenants(by_tenant)
        if parked := [(self._queue, key, n) for key, n in self._parked_deltas.items() if n]:
            self._add_sparsely("forj_parked", ("queue", "key"), parked)

    def _start(self, seqs: Sequence[int], token: str, lease_ends_at: int) -> None:
        among, values = self._transaction.among(seqs)
        self._transaction.execute(
            "UPDATE forj_jobs SET state = 'running', position = ?, changed_at = ?, token = ? "
            f"WHERE seq {among}",
            (lease_ends_at, self.now, token, *values),
        )

    def _update(self, jobs: Sequence[Job]) -> None:
        self._transaction.execute_many(_UPDATE, map(_update_values, jobs))

    def _count_tenants(self, changes: Sequence[tuple[Any, ...]]) -> None:
        self._add_sparsely("forj_tenant_counts", ("queue", "tenant", "state"), changes)

    def _add_sparsely(
        self, table: str, key: Sequence[str], changes: Sequence[tuple[Any, ...]]
    ) -> None:
        """Each change is a key and a number. A count that comes to 0 loses its row."""
        self._transaction.execute_many(
            f"INSERT INTO {table} AS tally VALUES ({'?, ' * len(key)}?) "
            f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET jobs = tally.jobs + excluded.jobs",
            changes,
        )
        self._transaction.execute_many(
            f"DELETE FROM {table} WHERE {' = ? AND '.join(key)} = ? AND jobs = 0",
            [change[:-1] for change in changes if change[-1] < 0],
        )

    def _move_tenants(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job.tenant:
                self._tenant_deltas[job.tenant, self._stored_states[job.seq]] -= 1
                self._tenant_deltas[job.tenant, job.state] += 1

    def _load(self, condition: str, parameters: Sequence[object]) -> list[Job]:
        sql = f"{SELECT_JOBS} queue = ? AND {condition}"
        return self._jobs(self._transaction.query(sql, (self._queue, *parameters)))

    def _jobs(self, rows: list[Any]) -> list[Job]:
        jobs = list(starmap(Job, rows))
        self._stored_states.update({job.seq: job.state for job in jobs})
        self._parked_on.update({job.seq: job.token for job in jobs if job.state == "parked"})
        return jobs
