"""A batch's record: which members have ended and how, and the steps that wait for that.

It names members and does not count them, so that a repeated relay changes nothing.
"""

import base64
import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial

from forj.client.steps import Step, placed
from forj.core.durations import to_millis
from forj.core.records import compact_json, decode_header
from forj.drivers.protocol import NewJob, Swap
from forj.queues.manager import QueueManager
from forj.queues.store import patiently

_ABANDONED_LIFETIME = 30 * 86_400.0  # of a batch that has a failure, or was never sealed


@dataclass(frozen=True)
class BatchCounts:
    """A cancelled member counts as failed."""

    total: int
    succeeded: int
    failed: int
    pending: int


@dataclass(frozen=True)
class _State:
    total: int | None = None  # None until every member has been dispatched
    succeeded: int = 0  # a bit for each member
    failed: int = 0
    unsent: tuple[str, ...] = ()  # of "then" and "on-failure"

    @property
    def counts(self) -> BatchCounts:
        total, succeeded, failed = (
            self.total or 0,
            self.succeeded.bit_count(),
            self.failed.bit_count(),
        )
        return BatchCounts(total, succeeded, failed, total - succeeded - failed)

    @property
    def due(self) -> list[str]:
        is_due = {"then": self.counts.succeeded == self.total, "on-failure": self.failed}
        return [] if self.total is None else [role for role in self.unsent if is_due[role]]

    def encode(self) -> str:
        packed = {"succeeded": _pack(self.succeeded), "failed": _pack(self.failed)}
        return compact_json(asdict(self) | packed)

    @classmethod
    def decode(cls, text: str) -> "_State":
        fields = json.loads(text)
        bits = _unpack(fields["succeeded"]), _unpack(fields["failed"])
        return cls(fields["total"], *bits, tuple(fields["unsent"]))


def _pack(bits: int) -> str:
    return base64.b64encode(zlib.compress(bits.to_bytes(bits.bit_length() // 8 + 1), 1)).decode()


def _unpack(text: str) -> int:
    return int.from_bytes(zlib.decompress(base64.b64decode(text)))


class Tally:
    """Blocking. It lives in two notes of the batch's home queue."""

    def __init__(self, manager: QueueManager, home: str, batch_id: str) -> None:
        self.id = batch_id
        self._manager = manager
        self._home = manager.queue(home)
        self._state_name, self._steps_name = f"batch/{batch_id}", f"batch/{batch_id}/steps"

    def create(self, steps: dict[str, Step[object]]) -> None:
        stored = {
            role: [
                step._kind.spec.queue,
                job.header.encoded.decode(),
                job.payload.decode(),
                *job[3:],
            ]
            for role, step in steps.items()
            for job in [step._job]
        }
        state = _State(unsent=tuple(steps))
        self._swap(self._steps_name, None, compact_json(stored), self._lifetime(state))
        self._swap(self._state_name, None, state.encode(), self._lifetime(state))

    def seal(self, total: int) -> None:
        self._update(lambda state: replace(state, total=total))

    def record(self, endings: Iterable[tuple[int, bool]]) -> None:
        """Each ending is a member's number, and whether it succeeded. A success is final."""
        bits = {True: 0, False: 0}
        for member, has_succeeded in endings:
            bits[has_succeeded] |= 1 << member

        def change(state: _State) -> _State:
            succeeded = state.succeeded | bits[True]
            return replace(
                state, succeeded=succeeded, failed=(state.failed | bits[False]) & ~succeeded
            )

        self._update(change)

    def counts(self) -> BatchCounts | None:
        text = self._read(self._state_name)
        return None if text is None else _State.decode(text).counts

    def failed_members(self, limit: int) -> list[int]:
        """The first numbers."""
        text, numbers = self._read(self._state_name), list[int]()
        bits = 0 if text is None else _State.decode(text).failed
        while bits and len(numbers) < limit:
            numbers.append((bits & -bits).bit_length() - 1)
            bits &= bits - 1
        return numbers

    def _update(self, change: Callable[[_State], _State]) -> None:
        while (text := self._read(self._state_name)) is not None:
            old = _State.decode(text)
            new = change(old)
            if (lifetime := self._lifetime(new)) != self._lifetime(old) and not lifetime:
                self._keep_steps(0)
            # Sent before it is marked, so a crash can only repeat the push, which its id absorbs.
            if due := new.due:
                self._send(due)
                new = replace(new, unsent=tuple(role for role in new.unsent if role not in due))
            if new == old or self._swap(self._state_name, text, new.encode(), lifetime):
                if lifetime and new.total is not None:
                    self._keep_steps(lifetime)
                return

    def _send(self, roles: list[str]) -> None:
        steps = json.loads(self._read(self._steps_name) or "{}")
        for role in steps.keys() & roles:
            queue_name, header, payload, *rest = steps[role]
            job = NewJob("", decode_header(header.encode()), payload.encode(), *rest)
            queue = self._manager.queue(queue_name)
            push = partial(queue.store.driver.push, queue.physical_name)
            patiently(partial(push, [placed(job, f"{self.id}-{role}")]))

    def _keep_steps(self, lifetime: int) -> None:
        if steps := self._read(self._steps_name):
            self._swap(self._steps_name, steps, steps, lifetime)

    def _lifetime(self, state: _State) -> int:
        if state.total is not None and state.counts.pending:
            return 0  # for ever: members may be delayed for any time
        if state.total is None or state.failed:
            return to_millis(_ABANDONED_LIFETIME)
        return to_millis(max(self._home.settings.spec.retention, 2 * self._manager.settings.lease))

    def _read(self, name: str) -> str | None:
        return patiently(partial(self._home.store.driver.note, self._home.physical_name, name)).text

    def _swap(self, name: str, old: str | None, new: str, lifetime: int) -> bool:
        swap = Swap(name, old, new, lifetime)
        return patiently(partial(self._home.store.driver.swap, self._home.physical_name, swap))
