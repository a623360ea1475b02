"""One consumer group's physical queue. Everything here blocks, but never waits for messages."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json

from forj.core.bounds import MAX_ERROR_LENGTH
from forj.core.durations import now_millis
from forj.core.errors import Outage
from forj.core.manifest import QueueSpec
from forj.core.records import Header, Outcome, State, Status, compact_json, decode_header
from forj.core.serialization.sidecar import json_of
from forj.core.text import shorten
from forj.drivers.protocol.inspection import ById, Everything, InState
from forj.drivers.protocol.jobs import Claim, Exchange, Lease, NewJob, Retention, Settlement
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.messages.catalog import DEFAULT_GROUP, Definition
from forj.messages.envelopes import AckToken, codec_of, read_line
from forj.messages.values import GroupStats, QueueMessage
from forj.queues.heartbeats import WORKERS_KEY, registered_workers
from forj.queues.manager import Queue
from forj.queues.paging import browse
from forj.queues.settings import QueueSettings
from forj.queues.store import Store, with_retries
from forj.queues.trimming import Trimmer

# Acknowledged messages are kept briefly: so that a publish which is repeated after a lost reply
# finds its ids taken, and so that throughput can be counted.
_KEPT = Retention(age=60_000, limit=1_000, spared_age=5_000)
_CLOCK_MARGIN = 100  # milliseconds by which the store's clock may be ahead of ours


class Verdict(NamedTuple):
    """An acknowledgement or a rejection, for messages of one claim."""

    ack_token: AckToken
    outcome: Outcome  # "retried" becomes "failed" once the retries are spent
    error: str | None = None


class Delivery(NamedTuple):
    """A message that a consumer has claimed, with what it needs to settle it."""

    group: "Group"
    ack_token: AckToken
    id: str
    message: QueueMessage[Any]  # its body is JSON until `decode`

    @property
    def lease(self) -> Lease:
        return Lease(self.id, self.ack_token.token)

    def decode(self, into: Any) -> QueueMessage[Any]:
        data = self.message.body
        self.message.body = codec_of(into).decode(data) if into else from_json(json_of(data))
        return self.message


class Group:
    """Claims, settles, counts and removes the messages of one consumer group."""

    def __init__(self, store: Store, home: str, tag: str, definition: Definition) -> None:
        self.tag = tag
        self.name = definition.names_by_tag[tag]
        self.definition = definition
        physical = f"{home}#{tag}"
        self._is_current = False
        self._trimmer = Trimmer(self._trim, _KEPT)
        settings = QueueSettings(QueueSpec(name=self.name), store.url, physical, 1)
        self.queue = Queue(settings, store, self.name, physical)

    def claim(
        self, queue: str, count: int, lease: int, only: Sequence[str] = ()
    ) -> tuple[list[Delivery], int | None]:
        """Claim up to `count` messages, for `lease` milliseconds.

        Also returns the milliseconds until more fall due: 0 if some are ready, None if none will.
        """
        claim = self._claim(count, lease)._replace(only=only)
        expires_at = now_millis() + lease
        found = self._exchange([], claim)
        attempts = {job.attempt for job in found.claimed}
        ack_tokens = {n: AckToken(self.tag, claim.token, n, expires_at) for n in attempts}
        # For speed, each ack_id's prefix is formatted once, and `Delivery(...)` is bypassed.
        taken, texts = [], {n: f"{ack_token}~" for n, ack_token in ack_tokens.items()}
        for job_id, header, payload, n, _, _, _ in found.claimed:
            message = self.message(queue, job_id, header, payload, n, texts[n] + job_id)
            taken.append(tuple.__new__(Delivery, (self, ack_tokens[n], job_id, message)))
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
        """Build a message from its stored parts. Its body is left as JSON."""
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
        """Search one page of waiting messages for up to `count` that have these headers.

        Returns their ids, and the cursor to go on from. A cursor of None is the start.
        """
        if cursor is None:
            self.advance()
        rows, following, _ = with_retries(
            self.queue.inspector.browse, InState("waiting"), ["header"], cursor, CHUNK_SIZE // 5
        )
        ids = [
            row.id
            for row in rows
            if headers.items() <= (decode_header(row.header).headers or {}).items()
        ]
        return ids[:count], cursor if len(ids) > count else following

    def settle(self, verdicts: Mapping[Verdict, Sequence[str]]) -> int:
        """Settle messages, given their ids by verdict. Returns how many were accepted."""
        if min(each.ack_token.expires_at for each in verdicts) < now_millis() + _CLOCK_MARGIN:
            # A store honours an expired lease until an exchange takes it back. Do that now, so
            # that a late acknowledgement is always refused.
            self.advance()
        settlements, refused = [], 0
        for verdict, ids in verdicts.items():
            rest = self._settlement(verdict)[1:]
            settlements += [tuple.__new__(Settlement, (each, *rest)) for each in ids]
        for start in range(0, len(settlements), CHUNK_SIZE):
            chunk = settlements[start : start + CHUNK_SIZE]
            refused += len(self._exchange(chunk, self._claim()).refused)
        return len(settlements) - refused

    def restore(self, ids: Sequence[str]) -> None:
        """Make messages that have just been acknowledged wait again, as if they were new."""
        for rows in list(browse(self.queue.inspector, ById(tuple(ids)), ("header", "payload"))):
            jobs = [
                NewJob(row.id, decode_header(row.header), row.payload or b"", row.priority)
                for row in sorted(rows)  # by `seq`, the order of publication
            ]
            with_retries(self.queue.jobs.delete, [j.id for j in jobs], ["succeeded"])
            with_retries(self.queue.jobs.push, jobs)

    def advance(self) -> None:
        """Take back the messages whose visibility timeout has passed, and ready those now due."""
        while len(self._exchange([], self._claim()).lost) == CHUNK_SIZE:
            pass

    def advance_to_read(self) -> None:
        """`advance`, unless the store is in an older format, which may be read but not written."""
        if not self._is_current:
            driver = self.queue.store.driver
            stamp = with_retries(driver.format_status, [self.queue.physical_name]).stamp
            self._is_current = stamp is not None and not stamp.is_outdated
        if self._is_current:
            self.advance()

    def stats(self) -> GroupStats:
        self.advance_to_read()
        if self._is_current and self._trimmer.is_due(is_settling=True):
            self._trimmer.trim()
        inspector = self.queue.inspector
        stats = with_retries(inspector.stats)
        counts, seconds = stats.counts, _KEPT.age / 1_000
        if counts[Status.Succeeded] >= _KEPT.limit:
            oldest, _, now = with_retries(inspector.browse, InState("succeeded"), (), None, 1)
            seconds = max((now - row.changed_at for row in oldest), default=_KEPT.age) / 1_000
        return GroupStats(
            depth=counts[Status.Waiting],
            in_flight=counts[Status.Running],
            delayed=counts[Status.Scheduled],
            dead=counts[Status.Failed] if self.definition.keeps_dead else 0,
            consumers=len(registered_workers(self.queue)),
            throughput=round(counts[Status.Succeeded] / max(seconds, 1), 3),
            oldest_waiting_s=None if stats.longest_wait is None else stats.longest_wait / 1_000,
        )

    def redrive(self) -> int:
        self.advance()
        dead = with_retries(self.queue.inspector.stats).counts[Status.Failed]
        moved = 0
        for rows in browse(self.queue.inspector, InState("failed")):
            # Stop at the first count, or messages that fail again could keep this going for ever.
            ids = [row.id for row in rows[: dead - moved]]
            moved += len(with_retries(self.queue.jobs.retry, ids))
            if moved >= dead:
                break
        return moved

    def remove(self, states: Sequence[State]) -> int:
        """Delete the messages in these states, even those in flight. Returns how many."""
        removed = 0
        deletable: set[State] = {*states, "cancelled"}
        deletable.discard("running")
        for state in states:
            for rows in browse(self.queue.inspector, InState(state)):
                if state == "running":
                    endings = [Settlement(row.id, row.token, "cancelled") for row in rows]
                    self._exchange(endings, self._claim())
                ids = [row.id for row in rows]
                removed += len(with_retries(self.queue.jobs.delete, ids, deletable))
        return removed

    def destroy(self) -> None:
        while any(browse(self.queue.inspector, Everything())):
            self.remove(("running", "delayed", "waiting", "failed", "succeeded", "cancelled"))
        roster = with_retries(self.queue.kv.get, WORKERS_KEY).value
        with_retries(self.queue.kv.swap, Swap(WORKERS_KEY, roster, None))
        with_retries(self.queue.jobs.trim, Retention(0, 0, 0))

    def _trim_after(self, settlements: Sequence[Settlement], lost: int) -> None:
        self._trimmer.count_settled(len(settlements) + lost)
        # With dead letters off, drop failed messages at once. Otherwise they would show up if
        # dead letters were turned on later.
        drops_some = not self.definition.keeps_dead and (
            lost or any(each.outcome == "failed" for each in settlements)
        )
        if drops_some or self._trimmer.is_due(is_settling=True):
            self._trimmer.trim()

    def _trim(self, retention: Retention) -> int:
        retention = retention._replace(failed_age=None if self.definition.keeps_dead else 0)
        return with_retries(self.queue.jobs.trim, retention)

    def _settlement(self, verdict: Verdict) -> Settlement:
        (_, token, attempt, _), outcome, error = verdict
        if outcome == "retried" and attempt > self.definition.max_retries:
            outcome = "failed"
        detail = compact_json({"error": shorten(error, MAX_ERROR_LENGTH)}) if error else "{}"
        return Settlement("", token, outcome, detail=detail)

    def _claim(self, count: int = 0, lease: int = 0) -> Claim:
        attempts = self.definition.max_retries + 1
        return Claim(os.urandom(6).hex(), count, lease, max_attempts=attempts)

    def _exchange(self, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        def attempt() -> Exchange:
            nonlocal claim
            try:
                found = self.queue.jobs.exchange(settlements, claim)
            except Outage:
                claim = claim._replace(is_repeat=True)
                raise
            # A repeated settlement is refused because the first one counted.
            return found._replace(refused=[]) if claim.is_repeat else found

        found = with_retries(attempt)
        if settlements or found.lost:
            self._trim_after(settlements, len(found.lost))
        return found
