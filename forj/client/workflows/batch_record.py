"""A batch's record: it stores the batch's state and results, and sends the follow-ups.

While members are being added, their producer sends heartbeats. If those stop, the batch is
abandoned, and fails.
"""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from forj.client.dispatch import time_of_id
from forj.client.workflows.batch_results import ResultPages, Results, paged_results
from forj.client.workflows.follow_ups import decode_follow_up, encode_follow_up, release, send_once
from forj.core.durations import to_millis
from forj.core.errors import ForjError, JobNotFound
from forj.core.records import Status, compact_json
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.kv import Entry, Swap
from forj.queues.batch_states import BatchState, Ending, Outline
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import with_retries
from forj.queues.workflow_records import BATCHES, first_found, next_check_in, retention

log = logging.getLogger("forj")

# By role, "then" or "on-failure": the name of a logical queue, and the job to send there.
FollowUps = Mapping[str, tuple[str, NewJob]]

_Change = Callable[[BatchState, int], BatchState]  # also takes the store's time

_FAILED_LIFETIME = 30 * 86_400_000
_SHORTEST_HEARTBEAT_TIMEOUT = 5.0


class BatchRecord:
    """One batch's key-value entries in its home: its state, its follow-ups and its results.

    Every method blocks, and changes the state by compare-and-swap.
    """

    def __init__(self, manager: QueueManager, home: str, key: str) -> None:
        self.key = key
        self.manager = manager
        self.home = manager.queue(home)
        self.heartbeat_timeout = max(manager.settings.lease, _SHORTEST_HEARTBEAT_TIMEOUT)
        self._state_key = BATCHES.prefix + key
        self._unlisted_key = f"batch/{key}"  # where format 1 has the state, until it next changes
        self._steps_key = f"batch/{key}/steps"
        self._results = ResultPages(self.home, key)

    def state(self) -> BatchState | None:
        """None if the batch is not stored."""
        text = self._read_state()[1].value
        state = None if text is None else BatchState.decode(text)
        return None if state is None or state.is_expired else state

    def stored_state(self) -> BatchState:
        if state := self.state():
            return state
        raise JobNotFound(f"no batch {self.key!r} is stored: retention has removed it")

    def create(
        self,
        follow_ups: FollowUps,
        outline: Outline,
        total: int | None = None,
        chosen_id: str | None = None,
    ) -> bool:
        """Safe to repeat. Without `total`, call `heartbeat` regularly, and `seal` at the end.

        Returns False, and stores nothing, if another batch has the chosen id.
        """
        steps = {role: encode_follow_up(*step) for role, step in follow_ups.items()}
        _, (existing, now) = self._read_state()
        timeout = to_millis(self.heartbeat_timeout)
        state = BatchState(
            total,
            unsent=tuple(steps),
            deadline=now + timeout,
            chosen_id=chosen_id,
            outline=outline,
            created_at=now,
            changed_at=now,
            keeps_results=True,
        )
        swaps = [
            Swap(self._steps_key, None, compact_json(steps) if steps else None),
            Swap(self._state_key, None, state.encode(), remind_in=timeout),  # for `check`
        ]
        if chosen_id is not None:
            swaps.append(Swap(BATCHES.id_entry(chosen_id), None, self.key))
        # If a reply is lost, the repeated swap is refused although the first has stored this batch.
        if existing is None and not self._swap(*swaps) and self.state() is None:
            return False
        if state.due:  # a batch with no members has succeeded already
            self._update(lambda state, now: state)
        return True

    def heartbeat(self, stored: int, outline: Outline | None = None) -> BatchState | None:
        """Say that the producer lives, how many members it has stored, and what it stores next."""
        return self._update_by_producer(stored=stored, **({"outline": outline} if outline else {}))

    def seal(self, total: int) -> BatchState | None:
        """Say that no more members will come."""
        state = self._update_by_producer(total=total)
        if state and state.error and not state.is_cancelled:
            raise ForjError(
                f"the batch {state.chosen_id or self.key!r} has failed, because this process froze "
                "or lost the store while it dispatched the members; they still run, but `then` "
                "will not"
            )
        return state

    def fail(self, stored: int, error: str) -> None:
        """Say that the dispatch was cut short, and why."""
        self._update_by_producer(stored=stored, error=error)

    def mark_cancelled(self) -> BatchState | None:
        """Stop the batch, unless it has ended. This leaves its members' jobs as they are."""

        def change(state: BatchState, now: int) -> BatchState:
            if state.has_ended:
                return state
            return replace(state, is_cancelled=True, error=state.error or "it was cancelled")

        return self._update(change)

    def record(self, endings: Sequence[Ending]) -> None:
        """Store how these members have ended, and their results."""

        def change(state: BatchState, now: int) -> BatchState:
            return state.with_endings(endings).failed_if_abandoned(now)

        if self._update(change, endings) is None:
            log.error(
                "a member of the batch %s has ended, but the batch's record has expired or been "
                "lost, so neither `then` nor `on_failure` can fire",
                self.key,
            )

    def results(self, state: BatchState, decode: Callable[[Ending], object]) -> Results[Any]:
        """For a batch that has succeeded. They are read from the store as they are iterated."""
        if not state.keeps_results:
            raise JobNotFound(f"the batch {self.key!r} is an older forj's, which kept no results")
        total = state.counts.total

        def pages() -> Iterator[list[object]]:
            for endings in self._results.read(total):
                if not all(ending.name and ending.result for ending in endings):
                    self.stored_state()  # so that a result which was removed never passes for None
                yield [decode(ending) for ending in endings]

        return paged_results(total, pages)

    def check(self) -> int | None:
        """Fail the batch if its producer has died, and remove it once retention is done with it.

        Returns in how many milliseconds to check again, or None if it has gone.
        """
        state = self._update(BatchState.failed_if_abandoned)
        if state is not None:
            now, kept_for = with_retries(self.home.kv.now), retention(self.manager, self.home)
            if state.is_open:
                return to_millis(self.heartbeat_timeout / 4)
            if not state.changed_at:  # as format 1 left it, with a ttl
                return None
            # Members may be delayed, and workers absent, for any time.
            if (state.total is not None and state.counts.pending) or self._is_then_unfinished():
                return next_check_in(now - state.created_at, kept_for)
            lifetime = kept_for if state.has_succeeded else max(kept_for, _FAILED_LIFETIME)
            if (left := state.changed_at + lifetime - now) > 0:
                return min(left, kept_for)
        return None if self._remove(state) else 0

    def _is_then_unfinished(self) -> bool:
        """Whether `then` may yet read the results. Its queue is the batch's home."""
        (job,) = with_retries(self.home.inspector.fetch, [f"{self.key}-then"])
        return job is not None and job.status not in (Status.Succeeded, Status.Cancelled)

    def _remove(self, judged: BatchState | None) -> bool:
        """Remove the batch in stages, unless it has changed. A crash between them does no harm."""
        key, (text, _) = self._read_state()
        if text is None:
            return True
        state = BatchState.decode(text)
        if not state.is_expired:
            expired = replace(state, is_expired=True).encode()
            swaps = [Swap(key, text, expired)]
            if state.chosen_id is not None:
                id_entry = BATCHES.id_entry(state.chosen_id)
                swaps.append(Swap(id_entry, self._read(id_entry), None))
            if state != judged or not self._swap(*swaps):
                return False
            text = expired
        self._results.delete(state.counts.total)
        steps = self._read(self._steps_key)
        return self._swap(Swap(key, text, None), Swap(self._steps_key, steps, None))

    def _update_by_producer(self, **changes: Any) -> BatchState | None:
        """Each change counts as a heartbeat. Once the batch has failed, none counts."""

        def change(state: BatchState, now: int) -> BatchState:
            if not state.is_open and not (state.is_cancelled and state.total is None):
                return state
            return replace(state, deadline=now + to_millis(self.heartbeat_timeout), **changes)

        return self._update(change)

    def _update(self, change: _Change, endings: Sequence[Ending] = ()) -> BatchState | None:
        """Change the state, and then send the follow-ups that are due.

        The change is stored first, because a producer's `seal` may race a worker that finds the
        batch abandoned, and only the winner's follow-up may run. After a crash between the two, a
        repeated continuation or the batch's reminder calls this again.
        """
        state = self._store(change, endings)
        if state and state.due:
            due = state.due
            sent = self._send(due, state.error)

            def mark_sent(state: BatchState, now: int) -> BatchState:
                return replace(state, unsent=tuple(r for r in state.unsent if r not in due))

            self._store(mark_sent)
            for queue, job_id in sent:
                release(queue, [job_id])
        return state

    def _store(self, change: _Change, endings: Sequence[Ending] = ()) -> BatchState | None:
        """Returns the new state, or None if retention has removed the batch."""
        while True:
            key, (text, now) = self._read_state()
            if text is None or (old := BatchState.decode(text)).is_expired:
                return None
            new = change(old, now)
            if new == old:
                return old
            # Format 1 has no time of creation, but for the one in the key.
            new = replace(new, created_at=new.created_at or time_of_id(self.key), changed_at=now)
            swaps = self._results.additions(endings)
            if key == self._state_key:
                swaps.append(Swap(key, text, new.encode()))
            else:
                timeout = to_millis(self.heartbeat_timeout)
                swaps.append(Swap(key, text, None))
                swaps.append(Swap(self._state_key, None, new.encode(), remind_in=timeout))
            # The follow-ups' entry goes once none can fire any more. In format 1 it had a ttl.
            if key != self._state_key or (old.needs_steps and not new.needs_steps):
                steps = self._read(self._steps_key)
                swaps.append(Swap(self._steps_key, steps, steps if new.needs_steps else None))
            if self._swap(*swaps):
                if new.error and not old.error and not new.is_cancelled:
                    log.error("the batch %s has failed: %s", new.chosen_id or self.key, new.error)
                return new

    def _send(self, roles: list[str], error: str | None) -> list[tuple[Queue, str]]:
        steps, sent = json.loads(self._read(self._steps_key) or "{}"), []
        metadata = {"batch_error": error} if error else {}
        for role in steps.keys() & roles:
            queue_name, job = decode_follow_up(steps[role], f"{self.key}-{role}", metadata)
            queue = self.manager.queue(queue_name)
            send_once(queue, [job])
            sent.append((queue, job.id))
        return sent

    def _read_state(self) -> tuple[str, Entry]:
        """The key that has the state, and its entry."""
        keys = [self._state_key, self._unlisted_key]
        (listed, unlisted), now = with_retries(self.home.kv.get_many, keys)
        if unlisted is not None:
            return self._unlisted_key, Entry(unlisted, now)
        return self._state_key, Entry(listed, now)

    def _read(self, key: str) -> str | None:
        return with_retries(self.home.kv.get, key).value

    def _swap(self, *swaps: Swap) -> bool:
        return with_retries(self.home.kv.swap_many, swaps) is not None


def find_batch(
    manager: QueueManager, id: str, queues: Sequence[Queue]
) -> tuple[BatchRecord, BatchState] | None:
    """The batch with this chosen id or key, if one of these queues is its home. Blocks."""

    def look(queue: Queue) -> tuple[BatchRecord, BatchState] | None:
        key = BATCHES.key_of(queue, id)
        if not key.isalnum():  # no key is like that, and "<key>/steps" must not be read as a state
            return None
        record = BatchRecord(manager, queue.name, key)
        state = record.state()
        return None if state is None else (record, state)

    return first_found(queues, look)
