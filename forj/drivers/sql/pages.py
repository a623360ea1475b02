"""Reads one page of a queue's jobs or counts. A cursor is the last key read from an index."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any, Literal, TypeAlias

from forj.core.controls import decode_control
from forj.core.records import State
from forj.drivers.labels import label_range
from forj.drivers.protocol.inspection import (
    ById,
    ByLabel,
    ColumnPage,
    Failures,
    Field,
    InLine,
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
    Waiters,
    count_tenant,
)
from forj.drivers.protocol.rules import CHUNK_SIZE, PAGE_BYTES, PAGE_SIZE
from forj.drivers.sql.database import FOREVER, QueueRows
from forj.drivers.sql.failure_table import FailureTable
from forj.drivers.sql.kv_table import KeyValueTable

_Place: TypeAlias = Sequence[Any]  # a job's seq, and then the rest of its key in an index

_FIXED = ", ".join(Row._fields[: Row._fields.index("header")])
# Subqueries, because a planner with stale statistics may turn a join inside out.
_OF_BODY = "(SELECT {} FROM forj_bodies WHERE seq = job.seq)"
_IN_BODY = ("header", "payload", "result")
_PARTS: dict[Part, str] = {
    "header": _OF_BODY.format("header"),
    "history": "history",
    "payload": _OF_BODY.format("payload"),
    "result": _OF_BODY.format("result"),
    "progress": "progress",
}


class Pages(QueueRows):
    index_table = "forj_jobs"  # the one with the indexes of ids and of tenants
    tenant_table = "forj_tenant_counts"  # the one with a row for each tenant and state
    # The jobs whose ids come next after one. It takes the queue, the id and a limit.
    jobs_after = "forj_jobs WHERE queue = ? AND id > ? ORDER BY id LIMIT ?"
    json_array = "json_group_array({})"  # the aggregate that gives a column as JSON text

    @property
    def failures(self) -> FailureTable:
        return FailureTable(self.transaction, self.queue)

    def browse(
        self, path: Path, parts: Collection[Part], cursor: str | None, limit: int
    ) -> Page[Row]:
        places = self._places(path, json.loads(cursor) if cursor else None, limit)
        rows = self._rows(self._fitting([place[0] for place in places], parts), parts)
        is_last = len(rows) == len(places) < limit
        following = None if is_last else json.dumps(places[len(rows) - 1], default=bytes.hex)
        return Page(rows, following, self.now)

    def columns(self, fields: Collection[Field], cursor: str | None, limit: int) -> ColumnPage:
        # One row of JSON arrays, since a driver takes longer over each row than the store does.
        names = sorted(fields)
        arrays = [self.json_array.format(name) for name in names]
        page = f"SELECT {', '.join(sorted({'id', *names}))} FROM {self.jobs_after}"
        sql = f"SELECT {', '.join(['count(*)', 'max(id)', *arrays])} FROM ({page}) AS page"
        ((size, last, *texts),) = self.read(sql, cursor or "", limit)
        found = {name: json.loads(text or "[]") for name, text in zip(names, texts, strict=True)}
        return ColumnPage(size, found, last if size == limit else None)

    def tenants(self, tenant: str | None, cursor: str | None) -> Page[TenantCount]:
        last = None  # the page's last tenant, unless it is the last page
        if tenant is None:
            sql = f"SELECT tenant FROM {self.tenant_table} WHERE queue = ? AND tenant > ?"
            edge = self.read(f"{sql} ORDER BY tenant LIMIT 1 OFFSET ?", cursor or "", CHUNK_SIZE)
            test, values = "tenant > ?", [cursor or ""]
            if edge:
                ((last,),) = edge
                test, values = f"{test} AND tenant <= ?", [*values, last]
        else:
            test, values = "tenant = ?", [tenant]
        states: defaultdict[str, dict[State, int]] = defaultdict(dict)
        sql = f"SELECT tenant, state, jobs FROM forj_tenant_counts WHERE queue = ? AND {test}"
        for name, state, jobs in self.read(sql, *values):
            if jobs:
                states[name][state] = jobs
        due: Counter[str] = Counter()
        for state in ("delayed", "retrying"):
            if names := [name for name, counts in states.items() if state in counts]:
                due.update(self._by_tenant(state, self.now, min(names), max(names)))
        running = self._by_tenant("running", FOREVER, min(states), max(states)) if states else {}
        counts = [
            count_tenant(name, states[name].items(), due[name], running.get(name, 0))
            for name in sorted(states)
        ]
        return Page(counts, last, self.now)

    def limits(self, cursor: str | None) -> Page[LimitUse]:
        role: Literal["holders", "waiters"]
        role, after = json.loads(cursor) if cursor else ("holders", "")
        source = "held FROM forj_slots" if role == "holders" else "jobs FROM forj_parked"
        sql = f"SELECT key, {source} WHERE queue = ? AND key > ? ORDER BY key LIMIT ?"
        uses = [LimitUse(key, role, jobs) for key, jobs in self.read(sql, after, CHUNK_SIZE)]
        following = json.dumps(["waiters", ""]) if role == "holders" else None
        if len(uses) == CHUNK_SIZE:
            following = json.dumps([role, uses[-1].key])
        return Page(uses, following, self.now)

    def refreshes(self, cursor: str | None) -> Page[PendingRefresh]:
        rows = self.read(
            "SELECT name, due_at FROM forj_chores WHERE queue = ? AND name > ? AND name < 'f0' "
            "ORDER BY name LIMIT ?",
            cursor or "f/",
            PAGE_SIZE,
        )
        keys = {name: decode_control(name).key for name, _ in rows}
        kv = KeyValueTable(self.transaction, self.queue)
        kv.preload(keys.values())
        pending = [PendingRefresh(name, due_at, kv.get(keys[name])) for name, due_at in rows]
        return Page(pending, rows[-1][0] if len(rows) == PAGE_SIZE else None, self.now)

    def _places(self, path: Path, last: _Place | None, limit: int) -> list[_Place]:
        table = self.index_table
        match path:
            case ById(ids):
                rest = sorted({job_id for job_id in ids if not last or job_id > last[1]})
                sql = f"SELECT seq, id FROM {table} WHERE queue = ? AND id {{}}"
                found = self.transaction.look_up(sql, self.queue, rest)
                return sorted(found, key=lambda place: place[1])[:limit]
            case ByLabel():
                start, end = label_range(path)
                return self.read(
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
            case Failures():
                return self.failures.places(path, last, limit)
            case Waiters(key):
                return self.read(
                    "SELECT seq, priority FROM forj_waiters WHERE queue = ? AND key = ? "
                    "AND (priority, seq) > (?, ?) ORDER BY priority, seq LIMIT ?",
                    *(key, *((last[1], last[0]) if last else (0, 0)), limit),
                )
            case InLine(key):
                sql = "SELECT seq, place FROM forj_lines WHERE queue = ? AND key = ? AND place > ?"
                return self.read(
                    f"{sql} ORDER BY place LIMIT ?", key, last[1] if last else -1, limit
                )
            case Newest(tenant):
                return self.read(
                    f"SELECT seq, recency, id FROM {table} WHERE queue = ? AND tenant = ? "
                    "AND (recency, id) > (?, ?) ORDER BY recency, id LIMIT ?",
                    tenant,
                    *(last[1:] if last else (-FOREVER, "")),
                    limit,
                )
        sql = f"SELECT seq, id FROM {table} WHERE queue = ? AND id > ? ORDER BY id LIMIT ?"
        return self.read(sql, last[1] if last else "", limit)

    def _in_state(self, path: InState, last: _Place | None, limit: int) -> list[_Place]:
        def read(test: str, *values: int) -> list[_Place]:
            sql = f"SELECT seq, position FROM forj_jobs WHERE queue = ? AND state = ? AND {test}"
            return self.read(f"{sql} ORDER BY position, seq LIMIT ?", path.state, *values)

        seq, position = last or (0, min(max(path.earliest or 0, 0), FOREVER))
        end = FOREVER if path.latest is None else min(max(path.latest, -1), FOREVER)
        if position > end:
            return []
        if self.transaction.seeks_to_seq:
            return read("(position, seq) > (?, ?) AND position <= ?", position, seq, end, limit)
        ties = read("position = ? AND seq > ?", position, seq, limit)
        return ties + read("position > ? AND position <= ?", position, end, limit - len(ties))

    def _latest(self, state: str, last: _Place | None, limit: int) -> list[_Place]:
        def read(test: str, *values: int) -> list[_Place]:
            sql = f"SELECT seq, position FROM forj_jobs WHERE queue = ? AND state = ? AND {test}"
            return self.read(f"{sql} ORDER BY position DESC, seq DESC LIMIT ?", state, *values)

        seq, position = last or (FOREVER, FOREVER)
        if self.transaction.seeks_to_seq:
            return read("(position, seq) < (?, ?)", position, seq, limit)
        ties = read("position = ? AND seq < ?", position, seq, limit)
        return ties + read("position < ?", position, limit - len(ties))

    def _fitting(self, seqs: list[int], parts: Collection[Part]) -> list[int]:
        """Cut the page after the job that brings it to PAGE_BYTES. Only lengths are read."""
        lengths = [f"coalesce(length({p}), 0)" for p in _IN_BODY if p in parts]
        sizes = [_OF_BODY.format(" + ".join(lengths))] if lengths else []
        if "history" in parts:
            sizes.append("length(history)")
        if not sizes or len(seqs) <= 1:
            return seqs
        rows = self._select(f"seq, {' + '.join(sizes)}", seqs)
        return seqs[: bisect_left(list(accumulate(size for _, size in rows)), PAGE_BYTES) + 1]

    def _rows(self, seqs: list[int], parts: Collection[Part]) -> list[Row]:
        columns = [sql if part in parts else "NULL" for part, sql in _PARTS.items()]
        return list(map(Row._make, self._select(", ".join([_FIXED, *columns]), seqs)))

    def _select(self, columns: str, seqs: list[int]) -> list[Any]:
        if not seqs:
            return []
        among, values = self.transaction.among(seqs)
        sql = f"SELECT {columns} FROM forj_jobs AS job WHERE seq {among}"
        found = {row[0]: row for row in self.transaction.query(sql, values)}
        return [found[seq] for seq in seqs]

    def _by_tenant(self, state: str, up_to: int, first: str, last: str) -> dict[str, int]:
        """Count the jobs of a range of tenants, as far as a position in a state."""
        # The `||` keeps SQLite from the index of tenants, where it would read all their jobs.
        sql = (
            "SELECT tenant || '', count(*) FROM forj_jobs WHERE queue = ? AND state = ? "
            "AND position <= ? AND tenant || '' BETWEEN ? AND ? GROUP BY 1"
        )
        return dict(self.read(sql, state, up_to, first, last))
