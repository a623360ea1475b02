"""One consumer group's physical queue. Everything here blocks, but never waits for messages."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import from_json

from forj.core.errors import Outage
from forj.core.manifest import QueueSpec
from forj.core.records import Header, Outcome, State, Status, compact_json, decode_header
from forj.core.sidecar import json_of
from forj.core.text import shorten
from forj.drivers.browsing import ById, Everything, InState, Page, Part, Path, Row
from forj.drivers.protocol import (
    STEP,
    Claim,
    Exchange,
    Lease,
    NewJob,
    Retention,
    Settlement,
    Swap,
)
from forj.messages.catalog import DEFAULT_GROUP, Definition
from forj.messages.envelopes import Ticket, codec_of, read_line
from forj.messages.values import GroupStats, QueueMessage
from forj.queues.manager import Queue
from forj.queues.roster import ROSTER, read_roster
from forj.queues.settings import QueueSettings
from forj.queues.store import Store, patiently
from forj.queues.trimming import Trimmer

# Acknowledged messages stay a moment, for a repeated publish to find, and to give the throughput.
_KEPT = Retention(age=60_000, limit=1_000, spared_age=5_000)
_CLOCK_MARGIN = 100
_LONGEST_ERROR = 2_000


class Verdict(NamedTuple):
    ticket: Ticket
    outcome: Outcome  # "retried" becomes "failed" once the retries are spent
    error: str | None = None


class Delivery(NamedTuple):
    group: "Group"
    ticket: Ticket
    id: str
    message: QueueMessage[Any]  # its body is JSON until `decode`

    @property
    def lease(self) -> Lease:
        return Lease(self.id, self.ticket.token)

    def decode(self, into: Any) -> QueueMessage[Any]:
        message = self.message
        message.body = (
            codec_of(into).decode(message.body) if into else from_json(json_of(message.body))
        )
        return message


class Group:
    def __init__(self, store: Store, home: str, tag: str, definition: Definition) -> None:
        self.tag = tag
        self.name = definition.names_by_tag[tag]
        self.definition = definition
        self._physical = physical = f"{home}#{tag}"
        self._driver = store.driver
        self._is_current = False
        self._trimmer = Trimmer(self._trim, _KEPT)
        settings = QueueSettings(QueueSpec(name=self.name), store.url, physical, 1)
        self.queue = Queue(settings, store, self.name, physical)

    def claim(
        self, queue: str, count: int, lease: int, only: Sequence[str] = ()
    ) -> tuple[list[Delivery], int | None]:
        """Also returns the wait until time will bring more, or 0 if more are ready."""
        claim = self._claim(count, lease)._replace(only=only)
        expires_at = time.time_ns() // 1_000_000 + lease
        found = self._exchange([], claim)
        attempts = {job.attempt for job in found.claimed}
        tickets = {n: Ticket(self.tag, claim.token, n, expires_at) for n in attempts}
        taken, texts = [], {n: f"{ticket}~" for n, ticket in tickets.items()}
        for job_id, header, payload, n, _, _, _ in found.claimed:
            message = self.message(queue, job_id, header, payload, n, texts[n] + job_id)
            taken.append(tuple.__new__(Delivery, (self, tickets[n], job_id, message)))
        return taken, found.next_due_in

    def message(
        self,
        queue: str,
        message_id: str,
        header: Header,
        payload: bytes,
        attempts: int,
        ack_id: str | None,
    ) -> QueueMessage[Any]:
        """Its body is still JSON."""
        line, _, body = payload.partition(b"\n")
        priority, timestamp, delay_until = read_line(line)
        return QueueMessage(
            message_id,
            queue,
            body,
            dict(header.headers) if header.headers else {},
            priority,
            timestamp,
            attempts,
            self.definition.max_retries,
            delay_until,
            None if self.name == DEFAULT_GROUP else self.name,
            ack_id,
        )

    def matching(
        self, headers: Mapping[str, str], cursor: str | None, count: int
    ) -> tuple[list[str], str | None]:
        """The ids of up to `count` in one page, and where to go on; None is from the start."""
        if cursor is None:
            self.advance()
        rows, following, _ = self._page(InState("waiting"), ("header",), cursor, STEP // 5)
        ids = [
            row.id
            for row in rows
            if headers.items() <= (decode_header(row.header).headers or {}).items()
        ]
        return ids[:count], cursor if len(ids) > count else following

    def settle(self, verdicts: Mapping[Verdict, Sequence[str]]) -> int:
        """Takes the messages' ids by verdict, and returns how many counted."""
        if min(each.ticket.expires_at for each in verdicts) < time.time() * 1_000 + _CLOCK_MARGIN:
            self.advance()  # or an acknowledgement that is too late would count until someone looks
        settlements, refused = [], 0
        for verdict, ids in verdicts.items():
            rest = self._settlement(verdict)[1:]
            settlements += [tuple.__new__(Settlement, (each, *rest)) for each in ids]
        for start in range(0, len(settlements), STEP):
            refused += len(self._exchange(settlements[start : start + STEP], self._claim()).refused)
        return len(settlements) - refused

    def restore(self, ids: Sequence[str]) -> None:
        """Make messages that have just been acknowledged wait again, as if they were new."""
        for rows in filter(None, list(self.rows(ById(tuple(ids)), ("header", "payload")))):
            jobs = [
                NewJob(row.id, decode_header(row.header), row.payload or b"", row.priority)
                for row in sorted(rows)  # as they were published
            ]
            patiently(
                partial(self._driver.delete, self._physical, [j.id for j in jobs], ["succeeded"])
            )
            patiently(partial(self._driver.push, self._physical, jobs))

    def renew(self, leases: Sequence[Lease], lease: int) -> None:
        self._driver.renew(self._physical, leases, lease)

    def advance(self) -> None:
        """Take back what has expired, and ready what is due."""
        while len(self._exchange([], self._claim()).lost) == STEP:
            pass

    def advance_to_read(self) -> None:
        """Advancing writes, so a store that is in an older format is read as it stands."""
        if not self._is_current:
            stamp = patiently(partial(self._driver.format_status, [self._physical])).stamp
            self._is_current = stamp is not None and not stamp.is_outdated
        if self._is_current:
            self.advance()

    def rows(self, path: Path, parts: Sequence[Part] = (), size: int = STEP) -> Iterator[list[Row]]:
        page = self._page(path, parts, None, size)
        yield page.items
        while page.cursor is not None:
            page = self._page(path, parts, page.cursor, size)
            yield page.items

    def stats(self) -> GroupStats:
        self.advance_to_read()
        if self._is_current and self._trimmer.is_due(is_settling=True):
            self._trimmer.trim()
        stats = patiently(partial(self._driver.stats, self._physical))
        counts, seconds = stats.counts, _KEPT.age / 1_000
        if counts[Status.Succeeded] >= _KEPT.limit:
            oldest, _, now = self._page(InState("succeeded"), (), None, 1)
            seconds = max((now - row.changed_at for row in oldest), default=_KEPT.age) / 1_000
        return GroupStats(
            depth=counts[Status.Waiting],
            in_flight=counts[Status.Running],
            delayed=counts[Status.Scheduled],
            dead=counts[Status.Failed] if self.definition.keeps_dead else 0,
            consumers=len(read_roster(self.queue)),
            throughput=round(counts[Status.Succeeded] / max(seconds, 1), 3),
            oldest_waiting_s=None if stats.longest_wait is None else stats.longest_wait / 1_000,
        )

    def redrive(self) -> int:
        self.advance()
        dead, moved = (
            patiently(partial(self._driver.stats, self._physical)).counts[Status.Failed],
            0,
        )
        for rows in self.rows(InState("failed")):
            ids = [row.id for row in rows[: dead - moved]]  # or those that fail again would loop
            moved += len(patiently(partial(self._driver.replay, self._physical, ids)))
            if moved >= dead:
                break
        return moved

    def remove(self, states: Sequence[State]) -> int:
        """A message in flight is first taken from its consumer. Returns how many have gone."""
        removed = 0
        for state in states:
            for rows in filter(None, self.rows(InState(state))):
                if state == "running":
                    endings = [Settlement(row.id, row.token, "cancelled") for row in rows]
                    self._exchange(endings, self._claim())
                ids, ended = [row.id for row in rows], (*states, "cancelled")
                gone = partial(self._driver.delete, self._physical, ids, set(ended) - {"running"})
                removed += len(patiently(gone))
        return removed

    def destroy(self) -> None:
        while any(self.rows(Everything())):
            self.remove(("running", "delayed", "waiting", "failed", "succeeded", "cancelled"))
        roster = patiently(partial(self._driver.note, self._physical, ROSTER)).text
        patiently(partial(self._driver.swap, self._physical, Swap(ROSTER, roster, None)))
        patiently(partial(self._driver.trim, self._physical, Retention(0, 0, 0)))

    def _trim_after(self, settlements: Sequence[Settlement], lost: int) -> None:
        self._trimmer.count_settled(len(settlements) + lost)
        # At once, or they would be back if dead letters were turned on.
        drops_some = not self.definition.keeps_dead and (
            lost or any(each.outcome == "failed" for each in settlements)
        )
        if drops_some or self._trimmer.is_due(is_settling=True):
            self._trimmer.trim()

    def _trim(self, retention: Retention) -> int:
        retention = retention._replace(failed_age=None if self.definition.keeps_dead else 0)
        return patiently(partial(self._driver.trim, self._physical, retention))

    def _settlement(self, verdict: Verdict) -> Settlement:
        (_, token, attempt, _), outcome, error = verdict
        if outcome == "retried" and attempt > self.definition.max_retries:
            outcome = "failed"
        detail = compact_json({"error": shorten(error, _LONGEST_ERROR)}) if error else "{}"
        return Settlement("", token, outcome, detail=detail)

    def _claim(self, count: int = 0, lease: int = 0) -> Claim:
        return Claim(
            os.urandom(6).hex(), count, lease, max_attempts=self.definition.max_retries + 1
        )

    def _exchange(self, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        def attempt() -> Exchange:
            nonlocal claim
            try:
                found = self._driver.exchange(self._physical, settlements, claim)
            except Outage:
                claim = claim._replace(is_repeat=True)
                raise
            # A repeated settlement is refused because the first one counted.
            return found._replace(refused=[]) if claim.is_repeat else found

        found = patiently(attempt)
        if settlements or found.lost:
            self._trim_after(settlements, len(found.lost))
        return found

    def _page(self, path: Path, parts: Sequence[Part], cursor: str | None, size: int) -> Page[Row]:
        return patiently(partial(self._driver.browse, self._physical, path, parts, cursor, size))
