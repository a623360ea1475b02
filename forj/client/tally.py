"""A batch's record: which members have ended and how, and the steps that wait for that.

It names members and does not count them, so that a repeated relay changes nothing. While members
are being added, their producer keeps moving a deadline on. A batch that passes it has failed.
"""

import base64
import json
import logging
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial

from forj.client.follow_ups import release, send_once
from forj.client.steps import placed
from forj.core.durations import to_millis
from forj.core.errors import ForjError
from forj.core.records import compact_json, decode_header
from forj.drivers.protocol import NewJob, Note, Swap
from forj.queues.manager import Queue, QueueManager
from forj.queues.store import patiently

log = logging.getLogger("forj")

NOTE_PREFIX = "batch/"

# By role, "then" or "on-failure": the name of a logical queue, and the job to send there.
FollowUps = Mapping[str, tuple[str, NewJob]]

_FAILED_LIFETIME = 30 * 86_400.0  # also of a batch that is still being dispatched
_SHORTEST_SILENCE = 5.0
_SILENT_ERROR = "its producer died or lost the store before it had dispatched every member"


@dataclass(frozen=True)
class BatchCounts:
    """How a batch's members stand. A cancelled member counts as failed."""

    total: int
    succeeded: int
    failed: int
    pending: int
    error: str | None = None
    """Why the batch was cut short, if it was. `total` is then the members that are known of."""


@dataclass(frozen=True)
class _State:
    total: int | None = None  # None until every member has been dispatched
    succeeded: int = 0  # a bit for each member
    failed: int = 0
    unsent: tuple[str, ...] = ()  # the roles of follow-ups
    stored: int = 0  # the members that its producer last reported
    deadline: int = 0  # for the producer's next report
    error: str | None = None

    @property
    def is_open(self) -> bool:
        return self.total is None and self.error is None

    @property
    def counts(self) -> BatchCounts:
        last_ended = (self.succeeded | self.failed).bit_length() - 1
        total = max(self.stored, last_ended) if self.total is None else self.total
        succeeded, failed = self.succeeded.bit_count(), self.failed.bit_count()
        return BatchCounts(total, succeeded, failed, total - succeeded - failed, self.error)

    @property
    def due(self) -> list[str]:
        is_due = {
            "then": self.succeeded.bit_count() == self.total,
            "on-failure": self.failed or self.error,
        }
        return [] if self.is_open else [role for role in self.unsent if is_due[role]]

    @property
    def needs_steps(self) -> bool:
        """Whether a follow-up may yet fire."""
        if self.succeeded.bit_count() == self.total:
            return "then" in self.unsent
        return "on-failure" in self.unsent if self.error else bool(self.unsent)

    def failed_if_silent(self, now: int) -> "_State":
        is_silent = self.is_open and now >= self.deadline
        return replace(self, error=_SILENT_ERROR) if is_silent else self

    def encode(self) -> str:
        packed = {"succeeded": _pack(self.succeeded), "failed": _pack(self.failed)}
        return compact_json(asdict(self) | packed)

    @classmethod
    def decode(cls, text: str) -> "_State":
        fields = json.loads(text)
        return cls(
            fields["total"],
            _unpack(fields["succeeded"]),
            _unpack(fields["failed"]),
            tuple(fields["unsent"]),
            fields.get("stored", 0),
            fields.get("deadline", 0),
            fields.get("error"),
        )


def _pack(bits: int) -> str:
    return base64.b64encode(zlib.compress(bits.to_bytes(bits.bit_length() // 8 + 1), 1)).decode()


def _unpack(text: str) -> int:
    return int.from_bytes(zlib.decompress(base64.b64decode(text)))


class Tally:
    """Blocking. It lives in two notes of the batch's home queue."""

    def __init__(self, manager: QueueManager, home: str, batch_id: str) -> None:
        self.id = batch_id
        self.home = home
        self.longest_silence = max(manager.settings.lease, _SHORTEST_SILENCE)
        self._manager = manager
        self._home = manager.queue(home)
        self._state_name = NOTE_PREFIX + batch_id
        self._steps_name = f"{self._state_name}/steps"

    def create(self, follow_ups: FollowUps, total: int | None = None) -> None:
        """Safe to repeat. Without `total`, call `report` now and then, and `seal` at the end."""
        steps = {
            role: [queue, job.header.encoded.decode(), job.payload.decode(), *job[3:]]
            for role, (queue, job) in follow_ups.items()
        }
        silence = to_millis(self.longest_silence)
        deadline = self._read(self._state_name).now + silence
        state = _State(total, unsent=tuple(steps), deadline=deadline)
        lifetime = self._lifetime(state)
        self._swap(
            Swap(self._steps_name, None, compact_json(steps) if steps else None, lifetime),
            Swap(self._state_name, None, state.encode(), lifetime, silence if state.is_open else 0),
        )
        if state.due:  # it is empty
            self._update(lambda state, now: state)

    def report(self, stored: int) -> None:
        """Say that the producer lives, and how many members it has stored."""
        silence = to_millis(self.longest_silence)
        self._update_if_open(
            lambda state, now: replace(state, stored=stored, deadline=now + silence)
        )

    def seal(self, total: int) -> None:
        """Say that every member has been stored."""
        state = self._update_if_open(lambda state, now: replace(state, total=total))
        if state and state.error:
            raise ForjError(
                f"the batch {self.id!r} has failed, because this process froze or lost the store "
                "while it dispatched the members; they still run, but `then` will not"
            )

    def fail(self, stored: int, error: str) -> None:
        """Say that no more members will come, and why."""
        self._update_if_open(lambda state, now: replace(state, stored=stored, error=error))

    def fail_if_silent(self) -> int | None:
        """Returns in how many milliseconds to ask again, or None if there is no more need."""
        state = self._update(_State.failed_if_silent)
        return to_millis(self.longest_silence / 4) if state and state.is_open else None

    def record(self, endings: Iterable[tuple[int, bool]]) -> None:
        """Each ending is a member's number, and whether it succeeded. A success is final."""
        bits = {True: 0, False: 0}
        for member, has_succeeded in endings:
            bits[has_succeeded] |= 1 << member

        def change(state: _State, now: int) -> _State:
            succeeded = state.succeeded | bits[True]
            failed = (state.failed | bits[False]) & ~succeeded
            return replace(state, succeeded=succeeded, failed=failed).failed_if_silent(now)

        if self._update(change) is None:
            log.error(
                "a member of the batch %s has ended, but the batch's record has expired or been "
                "lost, so neither `then` nor `on_failure` can fire",
                self.id,
            )

    def counts(self) -> BatchCounts | None:
        text = self._read(self._state_name).text
        return None if text is None else _State.decode(text).counts

    def failed_members(self, limit: int) -> list[int]:
        """The first numbers."""
        text, numbers = self._read(self._state_name).text, list[int]()
        bits = 0 if text is None else _State.decode(text).failed
        while bits and len(numbers) < limit:
            numbers.append((bits & -bits).bit_length() - 1)
            bits &= bits - 1
        return numbers

    def _update_if_open(self, change: Callable[[_State, int], _State]) -> _State | None:
        return self._update(lambda state, now: change(state, now) if state.is_open else state)

    def _update(self, change: Callable[[_State, int], _State]) -> _State | None:
        """Change the state, and then send the follow-ups that are due.

        The change is stored first, because a producer's `seal` may race a worker that finds the
        batch silent, and only the winner's follow-up may run. After a crash between the two, a
        relay or the batch's reminder comes back here.
        """
        state = self._store(change)
        if state and (due := state.due):
            sent = self._send(due, state.error)

            def mark_sent(state: _State, now: int) -> _State:
                return replace(state, unsent=tuple(r for r in state.unsent if r not in due))

            self._store(mark_sent)
            for queue, job_id in sent:
                release(queue, [job_id])
        return state

    def _store(self, change: Callable[[_State, int], _State]) -> _State | None:
        """Returns the new state, or None if retention has removed the batch."""
        while (note := self._read(self._state_name)).text is not None:
            old = _State.decode(note.text)
            if (new := change(old, note.now)) == old:
                return old
            lifetime = self._lifetime(new)
            swaps = [Swap(self._state_name, note.text, new.encode(), lifetime)]
            if not new.is_open and (lifetime or self._lifetime(old)):
                steps = self._read(self._steps_name).text
                swaps.append(
                    Swap(self._steps_name, steps, steps if new.needs_steps else None, lifetime)
                )
            if self._swap(*swaps):
                if new.error and not old.error:
                    log.error("the batch %s has failed: %s", self.id, new.error)
                return new
        return None

    def _send(self, roles: list[str], error: str | None) -> list[tuple[Queue, str]]:
        steps, sent = json.loads(self._read(self._steps_name).text or "{}"), []
        for role in steps.keys() & roles:
            queue_name, encoded_header, payload, *rest = steps[role]
            header = decode_header(encoded_header.encode())
            if error:
                header = replace(header, metadata={**header.metadata, "batch_error": error})
            job = placed(NewJob("", header, payload.encode(), *rest), f"{self.id}-{role}")
            queue = self._manager.queue(queue_name)
            send_once(queue, [job])
            sent.append((queue, job.id))
        return sent

    def _lifetime(self, state: _State) -> int:
        if state.due or (state.total is not None and state.counts.pending):
            return 0  # for ever: members may be delayed, and workers away, for any time
        if state.total is None or state.failed:
            return to_millis(_FAILED_LIFETIME)
        return to_millis(max(self._home.settings.spec.retention, 2 * self._manager.settings.lease))

    def _read(self, name: str) -> Note:
        return patiently(partial(self._home.store.driver.note, self._home.physical_name, name))

    def _swap(self, *swaps: Swap) -> bool:
        swap_all = partial(self._home.store.driver.swap_all, self._home.physical_name, swaps)
        return patiently(swap_all) is not None
