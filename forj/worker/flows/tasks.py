"""Knows whether the tasks of a workflow's handler are only waiting for its flow.

A handler must not be suspended while one of its tasks is at other work, such as a query. That task
would be cancelled in each replay, and never reach the step that follows.

asyncio cannot list the tasks that a task has started, so a task factory notes them. Nor has it a
public way to ask what a task waits for, so `_waiter` reads a private attribute.
"""

import asyncio
import time
from collections.abc import Container
from contextvars import ContextVar
from functools import partial
from typing import Any, cast

Task = asyncio.Task[Any]

_owner: "ContextVar[HandlerTasks | None]" = ContextVar("handler_tasks", default=None)

# A task that waits in one of these is waiting for another task.
_MEETING_PLACES = ("asyncio.locks", "asyncio.queues", "asyncio.taskgroups", "asyncio.tasks")


class HandlerTasks:
    """The handler's own task, and those that are started from it."""

    def __init__(self, flow_futures: "Container[asyncio.Future[None]]") -> None:
        """Call it from the handler's task."""
        self._flow_futures = flow_futures
        self._all = {cast(Task, asyncio.current_task())}
        self._busy = dict.fromkeys(self._all, time.monotonic())  # since when
        self._has_woken = False
        loop = asyncio.get_running_loop()
        if not isinstance(loop.get_task_factory(), _NotingFactory):
            loop.set_task_factory(_NotingFactory(loop.get_task_factory()))
        _owner.set(self)

    @property
    def is_busy(self) -> bool:
        """As of the last `look`."""
        return bool(self._busy)

    @property
    def is_idle(self) -> bool:
        """Whether the handler has only its own task, which waits for the flow and nothing else."""
        return len(self._all) == 1 and _waiter(next(iter(self._all))) in self._flow_futures

    def add(self, task: Task) -> None:
        if self._all:  # which is empty once the handler has ended
            self._all.add(task)
            self._wake(task)

    def leave_out_current(self) -> None:
        """This task, and those that it starts, are forj's own."""
        task = cast(Task, asyncio.current_task())
        self._all.discard(task)
        self._busy.pop(task, None)
        _owner.set(None)

    def look(self) -> bool:
        """Find which tasks have come to rest. Returns whether any has woken or come to rest."""
        resting = [task for task in self._busy if task.done() or self._is_at_rest(task)]
        for task in resting:
            del self._busy[task]
            if waiter := _waiter(task):
                waiter.add_done_callback(partial(self._wake, task))
        has_moved, self._has_woken = self._has_woken or bool(resting), False
        return has_moved

    def give_up_on(self, seconds: float) -> list[str]:
        """Stop waiting for the tasks that have been busy for this long, and give their names."""
        now = time.monotonic()
        endless = [task for task, since in self._busy.items() if now - since >= seconds]
        for task in endless:
            del self._busy[task]
        return [getattr(task.get_coro(), "__qualname__", task.get_name()) for task in endless]

    def close(self) -> None:
        self._all.clear()
        self._busy.clear()

    def _wake(self, task: Task, waiter: object = None) -> None:
        if task in self._all:
            self._busy[task], self._has_woken = time.monotonic(), True

    def _is_at_rest(self, task: Task) -> bool:
        waiter = _waiter(task)
        if waiter is None or waiter.done():
            return False
        is_gather = type(waiter).__module__ == "asyncio.tasks"
        if is_gather or waiter in self._flow_futures or waiter in self._all:
            return True
        module, function = _innermost(task)
        return module in _MEETING_PLACES and function != "sleep"


class _NotingFactory:
    """Makes tasks as the loop did before, and tells the handler that has started each."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, /, **options: Any) -> Task:
        if self.inner is None:
            task: Task = asyncio.Task(coro, loop=loop, **options)
        else:
            task = self.inner(loop, coro, **options)
        if owner := _owner.get():
            owner.add(task)
        return task


def makes_plain_tasks(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether the application has set no task factory."""
    factory = loop.get_task_factory()
    return (factory.inner if isinstance(factory, _NotingFactory) else factory) is None


def _waiter(task: Task) -> "asyncio.Future[Any] | None":
    return cast("asyncio.Future[Any] | None", cast(Any, task)._fut_waiter)


def _innermost(task: Task) -> tuple[str, str]:
    """The module and the function in which it waits."""
    coroutine: Any = task.get_coro()
    place = ("", "")
    while frame := getattr(coroutine, "cr_frame", None):
        place = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        coroutine = coroutine.cr_await
    return place
