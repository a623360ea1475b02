"""Tenants' turns: which ready jobs go next. `redis/lua/lib/turns.lua` does the same.

A lane is the jobs of one tenant and one priority. Each lane has a position of its own in the index
of waiting jobs, so one seek finds the next lane, however many there are and however long they are:

    no tenant    the priority, from 0 to 99
    a tenant     (priority + 1) * LANES, plus a hash of the tenant

A claim goes round the lanes of the first priority, from the one that it served last.
"""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from forj.core.records import Header
from forj.drivers.sql.database import Transaction

LANES = 2**48


@lru_cache(maxsize=4_096)
def hash_of(tenant: str) -> int:
    """Never 0. The migration to format 2 works it out in SQL too."""
    return int.from_bytes(hashlib.sha256(tenant.encode()).digest()[:6]) | 1


def lane_of(header: Header) -> int:
    return 0 if header.fifo or not header.tenant else hash_of(header.tenant)


def position_of(priority: int, lane: int) -> int:
    return (priority + 1) * LANES + lane if lane else priority


def priority_at(position: int) -> int:
    return position if position < LANES else position // LANES - 1


class Turn(NamedTuple):
    position: int
    seq: int


# `lanes` walks once round the lanes, from the one after the last that was served, and ends with a
# repeat of its first. `rounds` then takes a job from each, again and again. Both databases work out
# only as many of its rows as LIMIT asks for, a round at a time.
_NEXT_LANE = """coalesce((
    SELECT {position} FROM {rows} AND {position} < given.ending
        AND {position} > CASE WHEN {after} < given.base THEN given.base ELSE {after} END
    ORDER BY {position} LIMIT 1
), given.head)"""
_NEXT_JOB = "(SELECT seq FROM {rows} AND {is_next} LIMIT 1)"
# By `Transaction.seeks_to_seq`. Given the first, Postgres might choose the index of `seq` alone.
# Given the second's order, a newer SQLite sorts the whole lane.
_IS_NEXT = {
    False: "{position} = {lane} AND seq > {after} ORDER BY seq",
    True: "({position}, seq) > ({lane}, {after}) AND {position} <= {lane} ORDER BY {position}, seq",
}
_IN_TURN = """
WITH RECURSIVE given (queue, name, base, ending, head, served, wanted) AS (
    SELECT CAST(? AS text), CAST(? AS text), CAST(? AS bigint), CAST(? AS bigint),
        CAST(? AS bigint), CAST(? AS bigint), CAST(? AS bigint)
), lanes (lane, first, number) AS (
    SELECT {first_lane}, {first_lane}, 1 FROM given
    UNION ALL
    SELECT {next_lane}, first, number + 1 FROM lanes, given
    WHERE number < given.wanted AND (number = 1 OR lane <> first)
), rounds (round, number, lane, job) AS (
    SELECT 1, number, lane, {first_job} FROM lanes, given WHERE number = 1 OR lane <> first
    UNION ALL
    SELECT round + 1, number, lane, {next_job} FROM rounds, given WHERE job IS NOT NULL
)
SELECT round, number, lane, job FROM rounds WHERE job IS NOT NULL LIMIT ?
"""


class Lanes:
    """The lanes in an index of (queue, `name`, `position`, seq), where those are its columns."""

    def __init__(self, table: str, name: str, position: str) -> None:
        rows = f"{table} AS item WHERE item.queue = given.queue AND item.{name} = given.name"
        words = {"rows": rows, "position": f"item.{position}"}

        def next_job(is_next: str, lane: str, after: str) -> str:
            return _NEXT_JOB.format(
                is_next=is_next.format(lane=lane, after=after, **words), **words
            )

        self._in_turn = {
            seeks_to_seq: _IN_TURN.format(
                first_lane=_NEXT_LANE.format(after="given.served", **words),
                next_lane=_NEXT_LANE.format(after="lanes.lane", **words),
                first_job=next_job(is_next, "lanes.lane", "0"),
                next_job=next_job(is_next, "rounds.lane", "rounds.job"),
            )
            for seeks_to_seq, is_next in _IS_NEXT.items()
        }
        first = f"SELECT {position} FROM {table} WHERE queue = ? AND {name} = ? AND {position} >= ?"
        self._first = f"{first} ORDER BY {position} LIMIT 1"
        self._heads = f"SELECT ({self._first}), ({self._first})"

    def in_turn(
        self, transaction: Transaction, queue: str, name: str, count: int, served: "Served"
    ) -> list[Turn]:
        """The next jobs. It does not change `served`, since the caller may not take them all."""
        turns: list[Turn] = []
        priority = 0
        while len(turns) < count:
            if (head := self._head(transaction, queue, name, priority)) is None:
                break
            priority, wanted = priority_at(head), count - len(turns)
            base = (priority + 1) * LANES
            given = (queue, name, base, base + LANES, head, served.get(priority, priority), wanted)
            rows = sorted(
                transaction.query(self._in_turn[transaction.seeks_to_seq], (*given, wanted))
            )
            turns += [Turn(lane, seq) for _, _, lane, seq in rows]
            priority += 1
        return turns

    def next_lanes(
        self, transaction: Transaction, queue: str, name: str, count: int, served: "Served"
    ) -> list[int]:
        """Up to `count` lanes of the first priority. For a few, this is quicker than `in_turn`."""
        if (head := self._head(transaction, queue, name, 0)) is None:
            return []
        priority = priority_at(head)
        base, lane = (priority + 1) * LANES, served.get(priority, priority)
        lanes: list[int] = []
        while len(lanes) < count:
            later = transaction.query(self._first, (queue, name, max(lane, base) + 1))
            lane = later[0][0] if later and later[0][0] < base + LANES else head
            if lane in lanes:
                break
            lanes.append(lane)
        return lanes

    def _head(self, transaction: Transaction, queue: str, name: str, priority: int) -> int | None:
        """The first lane of the first priority that has one, from this priority on."""
        starts = (queue, name, priority, queue, name, (priority + 1) * LANES)
        heads = [head for head in transaction.query(self._heads, starts)[0] if head is not None]
        heads = [head for head in heads if priority_at(head) >= priority]
        return min(heads, key=priority_at, default=None)


class Served(dict[int, int]):
    """By priority: the position of the lane that had the last turn."""

    def note(self, positions: Iterable[int]) -> None:
        for position in positions:
            self[priority_at(position)] = position


WAITING = Lanes("forj_jobs", "state", "position")
WAITERS = Lanes("forj_waiters", "key", "priority")
