"""Gives a workflow's handler its answers, in order, and suspends it when it has none.

A handler may wait for several calls at once, from several tasks. Those that have ended are answered
one at a time, in the order that they ended, so a race has the same winner in every replay. Once all
that is left is waiting, the new calls are stored, and the handler is unwound: an async one by
cancellation, and a sync one by `Suspended`. From then on its flow and its clients only raise.
"""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from forj.core.context import Context, Suspended, set_deadline, set_suspended
from forj.core.durations import LONGEST, format_duration, to_millis
from forj.drivers.protocol.journal import Awaited
from forj.queues.journals.entries import Call, stop_entry
from forj.queues.journals.history import Moment
from forj.worker.flows.recorder import Recorder
from forj.worker.flows.replay import Replay, Unsaved
from forj.worker.flows.tasks import HandlerTasks

# How many turns of the event loop the handler's tasks get, to make their next call.
_SETTLING_TURNS = 8
# How long one that is at other work gets. One that never ends must not keep the slot for ever.
_LONGEST_OTHER_WORK = 10.0
_OTHER_WORK_PAUSE = 0.002

# A replay takes time in proportion to the journal, so replaying for every step would take time in
# proportion to its square. So a long workflow first waits in memory, for many times as long as a
# replay would take, and lends its slot meanwhile.
_LINGERS_FROM = 20  # entries
_LINGER_PER_ENTRY = 0.001
_LONGEST_LINGER = 5.0
_SHORTEST_PAUSE = 0.001

_NO_LENGTH = 10**12  # which no journal reaches


class Slots(Protocol):
    """The pool that an attempt has its slot from."""

    def reconsider(self) -> None: ...

    def lend(self) -> bool:
        """Let other jobs use one slot. Returns False if too many are lent already."""

    async def pause(self, seconds: float, give_up_at: float) -> bool:
        """Let other jobs run for a moment. Returns False, at once, if it is time to give up."""

    async def take_back(self, give_up_at: float) -> bool:
        """Wait for a free slot, ahead of new jobs. If this does not return True, it has none."""


class RunningAttempt(Protocol):
    context: Context
    deadline: float
    has_slot: bool
    token: str

    @property
    def must_end_soon(self) -> bool: ...


class Suspension(NamedTuple):
    """What the workflow waits for."""

    awaited: Awaited
    delay: int  # milliseconds


_READY_AT_ONCE = Suspension(Awaited(0, 0), 1)


class WorkflowRun:
    def __init__(
        self, attempt: RunningAttempt, replay: Replay, recorder: Recorder, slots: Slots | None
    ) -> None:
        self.replay = replay
        self.suspension: Suspension | None = None
        self.error: Exception | None = None  # that kept it from storing its calls
        self.is_unwinding = False
        self.is_mended = False  # whether it is suspended only to begin again
        self._attempt = attempt
        self._history = replay.history
        self._recorder = recorder
        self._slots = slots
        self._loop = asyncio.get_running_loop()
        self._handler_task: asyncio.Task[object] | None = None  # None for a sync handler
        self._tasks: HandlerTasks | None = None  # likewise
        self._task_patience = _LONGEST_OTHER_WORK
        self._driver: asyncio.Task[None] | None = None
        self._waiting: dict[asyncio.Future[None], Call] = {}
        self._ended: list[tuple[Moment, int, asyncio.Future[None]]] = []  # a heap of those
        self._numbers = itertools.count()
        self._activity = 0  # it grows whenever the handler does anything with its flow

    def begin_handler(self, *, is_async: bool) -> None:
        """A middleware may call the handler more than once."""
        self.replay.visited.clear()
        self.replay.failures.begin_handler()
        self._handler_task = asyncio.current_task() if is_async else None
        if is_async:
            self._tasks = HandlerTasks(self._waiting)
            time_left = self._attempt.deadline - time.monotonic()
            self._task_patience = min(_LONGEST_OTHER_WORK, time_left / 2)

    async def answer(self, call: Call) -> object:
        is_alone = asyncio.current_task() is self._handler_task and not self._waiting
        if not (is_alone and self._history.ended_at(call)):
            await self._until_ended(call)
        return self.replay.take_answer(call)

    def answer_in_thread(self, call: Call) -> object:
        async def has_ended() -> bool:
            try:
                await self._until_ended(call)
            except asyncio.CancelledError:
                return False
            return True

        is_known = self._history.ended_at(call) is not None
        if not is_known and not asyncio.run_coroutine_threadsafe(has_ended(), self._loop).result():
            raise Suspended
        return self.replay.take_answer(call)

    async def stop_driving(self) -> None:
        """The handler has ended. Let a write that is under way end too."""
        for future, call in self._waiting.items():
            self.replay.failures.note_unanswered(call)
            future.cancel()
        if self._tasks:
            self._tasks.close()
        if self._driver:
            await asyncio.wait([self._driver])

    async def finish(self, *, failure: BaseException | None) -> None:
        """Store what the handler did last. If its steps have failed it, say which to retry."""
        has_failed = failure is not None
        if failure is not None and (calls := self.replay.failures.to_retry(failure)):
            entry = stop_entry(calls, self._attempt.token)
            self.replay.unsaved.append(Unsaved(entry, self._history.calls[calls[0]]))
        if self._recorder.is_behind:
            await self._recorder.save()
        # Its steps were retried before it had failed, so no later success will come to resume it.
        if has_failed and self._history.is_mended():
            self.suspension, self.is_mended = _READY_AT_ONCE, True
        elif has_failed and self._history.stopped:
            await self._recorder.remind_of_failure()

    async def why_retry_failed(self, failure: BaseException) -> str | None:
        """If the workflow has been retried, and has failed of something that no retry changes."""
        reason = self.replay.failures.why_repeated(failure)
        return reason if reason and await self._recorder.has_failed_before() else None

    async def _until_ended(self, call: Call) -> None:
        if self.is_unwinding:
            raise asyncio.CancelledError
        future = self._loop.create_future()
        self._waiting[future] = call
        self._note_if_ended(future)
        self._activity += 1
        self._driver = self._driver or asyncio.create_task(self._drive())
        try:
            await future
        except asyncio.CancelledError:  # as a task group does to the others when one fails
            self.replay.failures.note_unanswered(call)
            raise
        finally:
            del self._waiting[future]
            self._activity += 1

    async def _drive(self) -> None:
        if self._tasks:
            self._tasks.leave_out_current()
        try:
            while await self._let_handler_run():
                if self._attempt.context.cancelled:
                    self._unwind()
                elif self._is_close_race():
                    with self._off_the_clock():
                        await self._recorder.catch_up()
                    self._note_all_that_ended()
                elif not self._answer_next():
                    with self._off_the_clock():
                        await self._go_on()
        except Exception as error:
            self.error = error
            self._unwind()
        finally:
            self._driver = None

    async def _let_handler_run(self) -> bool:
        """Returns whether the handler is waiting for any call."""
        activity, quiet_turns, tasks = self._activity, 0, self._tasks
        while self._waiting and quiet_turns < (_SETTLING_TURNS if tasks else 1):
            await asyncio.sleep(0)
            has_moved = (tasks and tasks.look()) or activity != self._activity
            quiet_turns, activity = 0 if has_moved else quiet_turns + 1, self._activity
            if tasks and tasks.is_idle and not has_moved:
                break
            if tasks and tasks.is_busy and quiet_turns == _SETTLING_TURNS:
                await self._wait_for_other_work(tasks)
                quiet_turns = 0
        return bool(self._waiting) and not self.is_unwinding

    async def _wait_for_other_work(self, tasks: HandlerTasks) -> None:
        await asyncio.sleep(_OTHER_WORK_PAUSE)
        for name in tasks.give_up_on(self._task_patience):
            self._attempt.context.log.warning(
                "its task %s has waited for %s for something other than the flow, and may be cut "
                "short when the workflow is suspended; do that work in a step",
                name,
                format_duration(round(self._task_patience, 1)),
            )

    def _is_close_race(self) -> bool:
        """Whether the next answer is a time, which an entry that is under way may have beaten.

        A read can miss that entry. The next replay would see it, and have another winner.
        """
        if len(self._waiting) < 2 or not self._ended:
            return False
        moment, _, future = self._ended[0]
        is_time = not future.done() and not moment.number and not self._waiting[future].jobs
        return is_time and moment.at > self._recorder.written_at

    async def _go_on(self) -> None:
        """Every call that the handler waits for is unanswered."""
        activity = self._activity
        if self._recorder.is_behind:
            await self._recorder.save()
        elif not await self._linger() and activity == self._activity:
            self.suspension = self._awaited()
            self._unwind()
        self._note_all_that_ended()

    def _answer_next(self) -> bool:
        while self._ended:
            moment, _, future = heapq.heappop(self._ended)
            if future.done():
                continue
            call = self._waiting[future]
            if call.kind == "wait" and self._history.ended_at(call) != moment:
                self._note_if_ended(future)  # another wait has taken its signal
                continue
            future.set_result(None)
            return True
        return False

    def _note_if_ended(self, future: "asyncio.Future[None]") -> None:
        if moment := self._history.ended_at(self._waiting[future]):
            heapq.heappush(self._ended, (moment, next(self._numbers), future))

    def _note_all_that_ended(self) -> None:
        self._ended.clear()
        for future in self._waiting:
            self._note_if_ended(future)

    def _awaited(self) -> Suspension:
        history, calls = self._history, self._waiting.values()
        deadlines = [at for call in calls if (at := history.deadline(call)) is not None]
        delay = min(deadlines) - history.now if deadlines else to_millis(LONGEST)
        missing = [history.count_unfinished(call) for call in calls if call.jobs]
        length = history.length + min(missing) if missing else _NO_LENGTH
        return Suspension(Awaited(history.length, length), max(delay, 1))

    async def _linger(self) -> bool:
        """Returns whether an answer has come."""
        history, began = self._history, time.monotonic()
        patience = min(history.length * _LINGER_PER_ENTRY, _LONGEST_LINGER)
        has_steps = any(call.jobs for call in self._waiting.values())
        if history.length < _LINGERS_FROM or not (
            has_steps or self._awaited().delay < patience * 1_000
        ):
            return False
        if self._slots is None or not self._slots.lend():
            return False
        self._recorder.look_for_steps()
        give_up_at = began + patience
        try:
            while not self._ended and self._waiting and not self._attempt.must_end_soon:
                pause = max((time.monotonic() - began) / 4, _SHORTEST_PAUSE)
                if not await self._slots.pause(pause, give_up_at):
                    break
                await self._recorder.read()
                self._note_all_that_ended()
        finally:
            wants_slot = self._ended and not self._attempt.must_end_soon
            self._attempt.has_slot = await self._slots.take_back(give_up_at if wants_slot else 0)
        if self._ended and not self._attempt.has_slot:
            self.suspension = _READY_AT_ONCE
            self._unwind()
        return bool(self._ended)

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """The attempt's timeout counts only the handler's own running."""
        attempt = self._attempt
        left, attempt.deadline = attempt.deadline - time.monotonic(), math.inf
        try:
            yield
        finally:
            attempt.deadline = time.monotonic() + left
            if left < math.inf:
                set_deadline(attempt.context, time.time() + left)

    def _unwind(self) -> None:
        self.is_unwinding = True
        set_suspended(self._attempt.context)
        # The handler's own task too, or a `gather` that returns exceptions would go on.
        if self._handler_task and any(not future.done() for future in self._waiting):
            self._handler_task.cancel()
        for future in self._waiting:
            future.cancel()
