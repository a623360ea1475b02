"""A queue's jobs within one transaction. It loads and saves them, and keeps their counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from itertools import starmap
from operator import attrgetter
from typing import Any, NamedTuple

from forj.core.controls import encode_controls
from forj.core.controls.base import is_shared
from forj.core.records import Header, State, decode_header
from forj.drivers.labels import labels_of
from forj.drivers.protocol.inspection import tenant_state
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.drivers.sql.database import FOREVER, QueueRows, Transaction
from forj.drivers.sql.failure_table import FailureTable
from forj.drivers.sql.transitions import Job
from forj.drivers.sql.turns import LANES, WAITING, Served, Turn, lane_of, position_of

_COLUMNS = [column.name for column in fields(Job)]
_MUTABLE = _COLUMNS[_COLUMNS.index("state") :]
SELECT_JOBS = f"SELECT {', '.join(_COLUMNS)} FROM forj_jobs WHERE"
_UPDATE = f"UPDATE forj_jobs SET {', '.join(f'{name} = ?' for name in _MUTABLE)} WHERE seq = ?"
_update_values = attrgetter(*_MUTABLE, "seq")
_WAKING = {"waiting", "suspect", "delayed", "retrying"}  # an idle worker must hear of these
# Until its first claim, a tenant's job keeps the room that its history will take. Its turn comes
# apart from its neighbours', and a row that outgrew its page would make SQLite rewrite four.
_ROOM = " " * 96


class Body(NamedTuple):
    seq: int
    header: bytes
    result: bytes | None
    payload: bytes | None


class Ended(NamedTuple):
    """As much of a finished job as its removal needs. These sort oldest first."""

    ended_at: int
    seq: int
    state: State
    tenant: str | None


class JobTable(QueueRows):
    select_by_id = SELECT_JOBS + " queue = ? AND id {}"
    add_to_count = (
        "INSERT INTO forj_counts VALUES (?, ?, ?) "
        "ON CONFLICT (queue, state) DO UPDATE SET jobs = jobs + excluded.jobs"
    )

    def __init__(self, transaction: Transaction, queue: str) -> None:
        super().__init__(transaction, queue)
        self.has_new_work = False
        self.expired: list[str] = []  # the ids of the jobs that have expired in this transaction
        # What the database has for each job that was loaded, by `seq`.
        self._stored_states: dict[int, State] = {}
        self._parked_on: dict[int, str] = {}
        # Changes to the counts, which `finish` writes.
        self._deltas: Counter[State] = Counter()
        self._tenant_deltas: Counter[tuple[str, State]] = Counter()
        self._parked_deltas: Counter[str] = Counter()

    def by_id(self, ids: Sequence[str]) -> dict[str, Job]:
        rows = self.transaction.look_up(self.select_by_id, self.queue, ids)
        return {job.id: job for job in self._jobs(rows)}

    def in_order(self, ids: Sequence[str]) -> list[Job]:
        jobs = self.by_id(ids)
        return [jobs[job_id] for job_id in dict.fromkeys(ids) if job_id in jobs]

    def by_seq(self, seqs: Sequence[int]) -> list[Job]:
        """Those that exist, in the order of `seqs`."""
        if not seqs:
            return []
        among, values = self.transaction.among(seqs)
        rows = self.transaction.query(f"{SELECT_JOBS} seq {among}", values)
        jobs = {job.seq: job for job in self._jobs(rows)}
        return [jobs[seq] for seq in seqs if seq in jobs]

    def has_lanes(self) -> bool:
        """Whether any tenant has a waiting job. If none has, `first` gives those that go next."""
        sql = "SELECT 1 FROM forj_jobs WHERE queue = ? AND state = 'waiting' AND position > ?"
        return bool(self.read(f"{sql} ORDER BY position LIMIT 1", LANES))

    def in_turn(self, count: int, served: Served) -> list[Turn]:
        return WAITING.in_turn(self.transaction, self.queue, "waiting", count, served)

    def first(self, state: State, limit: int, up_to: int = FOREVER) -> list[Job]:
        """The jobs at the head of a state, as far as the position `up_to`."""
        condition = "state = ? AND position <= ? ORDER BY position, seq LIMIT ?"
        return self._load(condition, state, up_to, limit)

    def ended_by(self, state: State, limit: int, time: int) -> list[Ended]:
        rows = self.transaction.query(
            "SELECT position, seq, state, tenant FROM forj_jobs "
            "WHERE queue = ? AND state = ? AND position <= ? ORDER BY position, seq LIMIT ?",
            (self.queue, state, time, limit),
        )
        return list(map(Ended._make, rows))

    def held_by(self, token: str) -> list[Job]:
        return self._load("state = 'running' AND token = ? ORDER BY priority, seq", token)

    def parked_on(self, key: str, limit: int) -> list[Job]:
        sql = "SELECT seq FROM forj_waiters WHERE queue = ? AND key = ? ORDER BY priority, seq"
        rows = self.read(f"{sql} LIMIT ?", key, limit) if limit > 0 else []
        return self.by_seq([seq for (seq,) in rows])

    def wake(self, waiters: Sequence[Job]) -> int:
        """Make parked jobs ready, and return how many there were."""
        for job in waiters:
            job.make_ready(job.changed_at)
        self.save(waiters)
        return len(waiters)

    def taken_ids(self, ids: Sequence[str]) -> dict[str, bytes]:
        """The headers of those that are still taken, although their jobs have been removed."""
        sql = "SELECT id, header FROM forj_taken_ids WHERE queue = ? AND id {}"
        return dict(self.transaction.look_up(sql, self.queue, ids))

    def keep_chosen_ids(self, jobs: Sequence[Ended]) -> None:
        """Call it before the jobs are deleted."""
        if not jobs:
            return
        among, values = self.transaction.among([job.seq for job in jobs])
        sql = f"SELECT seq, header FROM forj_bodies WHERE seq {among}"
        self.transaction.execute_many(
            "INSERT INTO forj_taken_ids SELECT queue, id, position, ? FROM forj_jobs WHERE seq = ? "
            "ON CONFLICT DO NOTHING",
            [
                (header, seq)
                for seq, header in self.transaction.query(sql, values)
                if decode_header(header).nonce
            ],
        )

    def free_ids(self, ended_by: int) -> int:
        sql = "SELECT queue, id FROM forj_taken_ids WHERE queue = ? AND ended_at <= ? LIMIT ?"
        expired = self.read(sql, ended_by, CHUNK_SIZE)
        sql = "DELETE FROM forj_taken_ids WHERE queue = ? AND id = ?"
        self.transaction.execute_many(sql, expired)
        return len(expired)

    def heads(self, states: Sequence[State]) -> dict[State, int]:
        """The first position in each of these states that has any job."""
        head = "(SELECT min(position) FROM forj_jobs WHERE queue = ? AND state = ?)"
        (positions,) = self.transaction.query(
            f"SELECT {', '.join([head] * len(states))}",
            [value for state in states for value in (self.queue, state)],
        )
        return {s: p for s, p in zip(states, positions, strict=True) if p is not None}

    def bodies(self, jobs: Sequence[Job], *, payloads: bool) -> list[Body]:
        if not jobs:
            return []
        seqs = [job.seq for job in jobs]
        among, values = self.transaction.among(seqs)
        rows = self.transaction.query(
            f"SELECT seq, header, result, {'payload' if payloads else 'NULL'} "
            f"FROM forj_bodies WHERE seq {among}",
            values,
        )
        found = {row[0]: row for row in rows}
        return [Body._make(found[seq]) for seq in seqs]

    def counts(self) -> Counter[State]:
        sql = "SELECT state, jobs FROM forj_counts WHERE queue = ?"
        return Counter(dict(self.read(sql)))

    def count_due(self, state: State) -> int:
        sql = "SELECT count(*) FROM forj_jobs WHERE queue = ? AND state = ? AND position <= ?"
        return int(self.read(sql, state, self.now)[0][0])

    def insert(self, jobs: Sequence[NewJob]) -> None:
        now, queue = self.now, self.queue
        ((seq,),) = self.transaction.query("SELECT coalesce(max(seq), 0) FROM forj_jobs")
        rows, bodies, labels, lines = [], [], [], []
        for job_id, header, payload, priority, delay, at, controls in jobs:
            seq += 1
            due_at = max(now + delay, at)
            state: State = "waiting"
            lane = lane_of(header) if header.tenant else 0
            position = position_of(priority, lane) if lane else priority
            if due_at > now:
                state, position = "delayed", due_at
            fixed = (seq, queue, job_id, header.name, header.tenant, priority, now, lane)
            encoded = ""
            if controls:
                encoded = encode_controls(controls)
                lines += [(queue, each.key, seq, seq) for each in controls if each.has_line]
            recency, token = header.tenant and -now, _ROOM if lane else ""
            rows.append((*fixed, encoded, state, position, now, due_at, recency, token))
            bodies.append((seq, header.encoded, payload))
            self._deltas[state] += 1
            if header.tenant:
                self._tenant_deltas[header.tenant, state] += 1
            if header.metadata:
                labels += [(seq, label, queue) for label in labels_of(header)]
        self.transaction.execute_many(
            "INSERT INTO forj_jobs (seq, queue, id, name, tenant, priority, enqueued_at, lane, "
            "controls, state, position, changed_at, due_at, recency, token) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            rows,
        )
        self.transaction.execute_many(
            "INSERT INTO forj_bodies (seq, header, payload) VALUES (?, ?, ?)", bodies
        )
        if labels:
            self.transaction.execute_many("INSERT INTO forj_labels VALUES (?, ?, ?)", labels)
        if lines:
            self.transaction.execute_many("INSERT INTO forj_lines VALUES (?, ?, ?, ?)", lines)
        self.has_new_work |= bool(jobs)

    def replace_body(self, seq: int, header: Header, payload: bytes) -> None:
        sql = "UPDATE forj_bodies SET header = ?, payload = ? WHERE seq = ?"
        self.transaction.execute(sql, (header.encoded, payload, seq))
        self.transaction.execute("DELETE FROM forj_labels WHERE seq = ?", (seq,))
        labels = [(seq, label, self.queue) for label in labels_of(header)]
        self.transaction.execute_many("INSERT INTO forj_labels VALUES (?, ?, ?)", labels)

    def save(self, jobs: Sequence[Job]) -> list[tuple[Job, State]]:
        """Returns each job with controls that has changed its state, and the state that it left."""
        if not jobs:
            return []
        self._update(jobs)
        moved, failed, retried = [], [], []
        for job in jobs:
            from_state = self._count_move(job)
            self.has_new_work |= job.state in _WAKING
            if job.state != from_state:
                self._move_waiter(job, from_state)
                if job.controls:
                    moved.append((job, from_state))
                if job.state == "failed":
                    failed.append(job)
                elif from_state == "failed":
                    retried.append(job.seq)
        if failed:
            FailureTable(self.transaction, self.queue).add(failed)
        if retried:
            FailureTable(self.transaction, self.queue).remove(retried)
        return moved

    def save_started(self, jobs: Sequence[Job]) -> None:
        """The jobs of one claim have all changed alike, so one statement saves them."""
        if jobs:
            self.mark_running([job.seq for job in jobs], jobs[0].token, jobs[0].position)
        for job in jobs:
            self._count_move(job)

    def mark_running(self, seqs: Sequence[int], token: str, lease_ends_at: int) -> None:
        among, values = self.transaction.among(seqs)
        self.transaction.execute(
            "UPDATE forj_jobs SET state = 'running', position = ?, changed_at = ?, token = ? "
            f"WHERE seq {among}",
            (lease_ends_at, self.now, token, *values),
        )

    def save_results(self, results: Sequence[tuple[bytes, int]]) -> None:
        if results:
            sql = "UPDATE forj_bodies SET result = ? WHERE seq = ?"
            self.transaction.execute_many(sql, results)

    def count_moves(self, tenants: Sequence[str | None], from_state: State, entered: State) -> None:
        """Count the jobs that a statement has moved. `tenants` has one item for each."""
        self._deltas[from_state] -= len(tenants)
        self._deltas[entered] += len(tenants)
        from_state, entered = tenant_state(from_state), tenant_state(entered)
        if from_state != entered:
            for tenant in filter(None, tenants):
                self._tenant_deltas[tenant, from_state] -= 1
                self._tenant_deltas[tenant, entered] += 1

    def delete(self, jobs: Sequence[Job | Ended]) -> None:
        if not jobs:
            return
        states = Counter(job.state for job in jobs)
        self._deltas.subtract(states)
        if "failed" in states:
            FailureTable(self.transaction, self.queue).remove([job.seq for job in jobs])
        self._tenant_deltas.subtract((job.tenant, job.state) for job in jobs if job.tenant)
        among, values = self.transaction.among([job.seq for job in jobs])
        for table in ("forj_jobs", "forj_bodies", "forj_labels", "forj_journal"):
            self.transaction.execute(f"DELETE FROM {table} WHERE seq {among}", values)

    def finish(self) -> None:
        """Before the commit: write the counts, and wake the workers if there is new work."""
        if changes := [(self.queue, state, n) for state, n in self._deltas.items() if n]:
            self.transaction.execute_many(self.add_to_count, changes)
        if by_tenant := [(self.queue, *key, n) for key, n in self._tenant_deltas.items() if n]:
            self._count_tenants(by_tenant)
        if parked := [(self.queue, key, n) for key, n in self._parked_deltas.items() if n]:
            self._add_sparsely("forj_parked", ("queue", "key"), parked)
        if self.has_new_work:
            self.transaction.notify(self.queue)

    def _count_move(self, job: Job) -> State:
        """Returns the state that the job has left."""
        from_state, self._stored_states[job.seq] = self._stored_states[job.seq], job.state
        self.count_moves([job.tenant], from_state, job.state)
        return from_state

    def _move_waiter(self, job: Job, from_state: State) -> None:
        if from_state == "parked":
            self.transaction.execute("DELETE FROM forj_waiters WHERE seq = ?", (job.seq,))
            self._parked_deltas[self._parked_on.pop(job.seq)] -= 1
        elif job.state == "parked":
            # Tenants take turns at a limit that they share.
            lane = job.lane if is_shared(job.token) else 0
            waiter = (job.seq, self.queue, job.token, position_of(job.priority, lane))
            self.transaction.execute("INSERT INTO forj_waiters VALUES (?, ?, ?, ?)", waiter)
            self._parked_on[job.seq] = job.token
            self._parked_deltas[job.token] += 1

    def _update(self, jobs: Sequence[Job]) -> None:
        self.transaction.execute_many(_UPDATE, map(_update_values, jobs))

    def _count_tenants(self, changes: Sequence[tuple[Any, ...]]) -> None:
        self._add_sparsely("forj_tenant_counts", ("queue", "tenant", "state"), changes)

    def _add_sparsely(
        self, table: str, key: Sequence[str], changes: Sequence[tuple[Any, ...]]
    ) -> None:
        """Each change is a key and a number. A count that comes to 0 loses its row."""
        self.transaction.execute_many(
            f"INSERT INTO {table} AS tally VALUES ({'?, ' * len(key)}?) "
            f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET jobs = tally.jobs + excluded.jobs",
            changes,
        )
        self.transaction.execute_many(
            f"DELETE FROM {table} WHERE {' = ? AND '.join(key)} = ? AND jobs = 0",
            [change[:-1] for change in changes if change[-1] < 0],
        )

    def _load(self, condition: str, *parameters: object) -> list[Job]:
        return self._jobs(self.read(f"{SELECT_JOBS} queue = ? AND {condition}", *parameters))

    def _jobs(self, rows: list[Any]) -> list[Job]:
        jobs = list(starmap(Job, rows))
        self._stored_states.update({job.seq: job.state for job in jobs})
        self._parked_on.update({job.seq: job.token for job in jobs if job.state == "parked"})
        return jobs
