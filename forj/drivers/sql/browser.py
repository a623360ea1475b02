"""Reads one queue in bulk, a page in each transaction. A cursor is the last key of an index."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any, Literal, TypeAlias

from forj.core.controls import parse_term
from forj.drivers.browsing import (
    PAGE_BYTES,
    ById,
    ByLabel,
    InState,
    Latest,
    LimitUse,
    Newest,
    Page,
    Part,
    Path,
    PendingRefresh,
    Row,
    TenantCount,
)
from forj.drivers.labels import label_range
from forj.drivers.protocol import PAGE, STEP, count_tenant
from forj.drivers.sql.database import Transaction
from forj.drivers.sql.registers import Registers
from forj.drivers.sql.tables import FOREVER

_Place: TypeAlias = Sequence[Any]  # a job's seq, and then the rest of its key in an index

_FIXED = ", ".join(Row._fields[: Row._fields.index("header")])
# Subqueries, because a planner with stale statistics may turn a join inside out.
_OF_BODY = "(SELECT {} FROM forj_bodies WHERE seq = job.seq)"
_PARTS: dict[Part, str] = {
    "header": _OF_BODY.format("header"),
    "history": "history",
    "payload": _OF_BODY.format("payload"),
    "result": _OF_BODY.format("result"),
}


class Browser:
    index_table = "forj_jobs"  # the one with the indexes of ids and of tenants
    tenant_table = "forj_tenant_counts"  # the one with a row for each tenant and state
    seeks_to_seq = False  # whether comparing a pair that ends in `seq` uses both in an index

    def __init__(self, transaction: Transaction, queue: str) -> None:
        self._transaction = transaction
        self._queue = queue
        self._now = transaction.now

    def browse(
        self, path: Path, parts: Collection[Part], cursor: str | None, limit: int
    ) -> Page[Row]:
        places = self._places(path, json.loads(cursor) if cursor else None, limit)
        rows = self._rows(self._fitting([place[0] for place in places], parts), parts)
        is_last = len(rows) == len(places) < limit
        following = None if is_last else json.dumps(places[len(rows) - 1], default=bytes.hex)
        return Page(rows, following, self._now)

    def tenants(self, tenant: str | None, cursor: str | None) -> Page[TenantCount]:
        last = None
        if tenant is None:
            sql = f"SELECT tenant FROM {self.tenant_table} WHERE queue = ? AND tenant > ?"
            edge = self._read(f"{sql} ORDER BY tenant LIMIT 1 OFFSET ?", cursor or "", STEP)
            last = edge[0][0] if edge else None
            test = "tenant > ?" + " AND tenant <= ?" * len(edge)
            values = [cursor or "", *[last] * len(edge)]
        else:
            test, values = "tenant = ?", [tenant]
        states: defaultdict[str, dict[str, int]] = defaultdict(dict)
        sql = f"SELECT tenant, state, jobs FROM forj_tenant_counts WHERE queue = ? AND {test}"
        for name, state, jobs in self._read(sql, *values):
            if jobs:
                states[name][state] = jobs
        due: Counter[str] = Counter()
        for state in ("delayed", "retrying"):
            if names := [name for name, counts in states.items() if state in counts]:
                due.update(self._fallen_due(state, min(names), max(names)))
        counts = [count_tenant(name, states[name].items(), due[name]) for name in sorted(states)]
        return Page(counts, last, self._now)

    def limits(self, cursor: str | None) -> Page[LimitUse]:
        role: Literal["holders", "waiters"]
        role, after = json.loads(cursor) if cursor else ("holders", "")
        source = "held FROM forj_slots" if role == "holders" else "jobs FROM forj_parked"
        sql = f"SELECT key, {source} WHERE queue = ? AND key > ? ORDER BY key LIMIT ?"
        uses = [LimitUse(key, role, jobs) for key, jobs in self._read(sql, after, STEP)]
        following = json.dumps(["waiters", ""]) if role == "holders" else None
        if len(uses) == STEP:
            following = json.dumps([role, uses[-1].key])
        return Page(uses, following, self._now)

    def refreshes(self, cursor: str | None) -> Page[PendingRefresh]:
        rows = self._read(
            "SELECT name, due_at FROM forj_chores WHERE queue = ? AND name > ? AND name < 'f0' "
            "ORDER BY name LIMIT ?",
            cursor or "f/",
            PAGE,
        )
        registers = Registers(self._transaction, self._queue)
        registers.load_notes(parse_term(term).key for term, _ in rows)
        pending = [
            PendingRefresh(term, due_at, registers.note(parse_term(term).key))
            for term, due_at in rows
        ]
        return Page(pending, rows[-1][0] if len(rows) == PAGE else None, self._now)

    def _places(self, path: Path, last: _Place | None, limit: int) -> list[_Place]:
        table = self.index_table
        match path:
            case ById(ids):
                rest = sorted({job_id for job_id in ids if not last or job_id > last[1]})
                sql = f"SELECT seq, id FROM {table} WHERE queue = ? AND id {{}}"
                found = self._transaction.look_up(sql, self._queue, rest)
                return sorted(found, key=lambda place: place[1])[:limit]
            case ByLabel():
                start, end = label_range(path)
                return self._read(
                    "SELECT seq, label FROM forj_labels WHERE queue = ? "
                    "AND (label, seq) > (?, ?) AND label < ? ORDER BY label, seq LIMIT ?",
                    *((bytes.fromhex(last[1]), last[0]) if last else (start, 0)),
                    end,
                    limit,
                )
            case InState():
                return self._in_state(path, last, limit)
            case Latest(state):
                return self._latest(state, last, limit)
            case Newest(tenant):
                return self._read(
                    f"SELECT seq, recency, id FROM {table} WHERE queue = ? AND tenant = ? "
                    "AND (recency, id) > (?, ?) ORDER BY recency, id LIMIT ?",
                    tenant,
                    *(last[1:] if last else (-FOREVER, "")),
                    limit,
                )
        sql = f"SELECT seq, id FROM {table} WHERE queue = ? AND id > ? ORDER BY id LIMIT ?"
        return self._read(sql, last[1] if last else "", limit)

    def _in_state(self, path: InState, last: _Place | None, limit: int) -> list[_Place]:
        def read(test: str, *values: int) -> list[_Place]:
            sql = f"SELECT seq, position FROM forj_jobs WHERE queue = ? AND state = ? AND {test}"
            return self._read(f"{sql} ORDER BY position, seq LIMIT ?", path.state, *values)

        seq, position = last or (0, min(max(path.earliest or 0, 0), FOREVER))
        end = FOREVER if path.latest is None else min(max(path.latest, -1), FOREVER)
        if position > end:
            return []
        if self.seeks_to_seq:
            return read("(position, seq) > (?, ?) AND position <= ?", position, seq, end, limit)
        ties = read("position = ? AND seq > ?", position, seq, limit)
        return ties + read("position > ? AND position <= ?", position, end, limit - len(ties))

    def _latest(self, state: str, last: _Place | None, limit: int) -> list[_Place]:
        def read(test: str, *values: int) -> list[_Place]:
            sql = f"SELECT seq, position FROM forj_jobs WHERE queue = ? AND state = ? AND {test}"
            return self._read(f"{sql} ORDER BY position DESC, seq DESC LIMIT ?", state, *values)

        seq, position = last or (FOREVER, FOREVER)
        if self.seeks_to_seq:
            return read("(position, seq) < (?, ?)", position, seq, limit)
        ties = read("position = ? AND seq < ?", position, seq, limit)
        return ties + read("position < ?", position, limit - len(ties))

    def _fitting(self, seqs: list[int], parts: Collection[Part]) -> list[int]:
        """As far as the job with which the parts come to PAGE_BYTES. A length reads no blob."""
        if not parts:
            return seqs
        lengths = [f"coalesce(length({p}), 0)" for p in _PARTS if p in parts and p != "history"]
        sizes = [_OF_BODY.format(" + ".join(lengths))] if lengths else []
        sizes += ["length(history)"] * ("history" in parts)
        rows = self._select(f"seq, {' + '.join(sizes)}", seqs)
        return seqs[: bisect_left(list(accumulate(size for _, size in rows)), PAGE_BYTES) + 1]

    def _rows(self, seqs: list[int], parts: Collection[Part]) -> list[Row]:
        columns = [sql if part in parts else "NULL" for part, sql in _PARTS.items()]
        return list(map(Row._make, self._select(", ".join([_FIXED, *columns]), seqs)))

    def _select(self, columns: str, seqs: list[int]) -> list[Any]:
        if not seqs:
            return []
        among, values = self._transaction.among(seqs)
        sql = f"SELECT {columns} FROM forj_jobs AS job WHERE seq {among}"
        found = {row[0]: row for row in self._transaction.query(sql, values)}
        return [found[seq] for seq in seqs]

    def _fallen_due(self, state: str, first: str, last: str) -> dict[str, int]:
        # The `||` keeps SQLite from the index of tenants, where it would read all their jobs.
        sql = (
            "SELECT tenant || '', count(*) FROM forj_jobs WHERE queue = ? AND state = ? "
            "AND position <= ? AND tenant || '' BETWEEN ? AND ? GROUP BY 1"
        )
        return dict(self._read(sql, state, self._now, first, last))

    def _read(self, sql: str, *parameters: object) -> list[Any]:
        """The first parameter is always the queue."""
        return self._transaction.query(sql, (self._queue, *parameters))
