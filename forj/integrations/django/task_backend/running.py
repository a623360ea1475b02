"""Runs a task as a job's handler, and sends the signals `task_started` and `task_finished`."""

import asyncio
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from asgiref.sync import sync_to_async
from django.utils import timezone

from forj.core.context import Context
from forj.core.errors import InvalidPayload, JobCancelled, QueueUnavailable
from forj.core.manifest import JobSpec
from forj.core.outcomes import Permanent, Snooze, class_path, describe
from forj.core.tracebacks import format_traceback
from forj.integrations.django.task_backend.calls import TaskCall, as_json
from forj.integrations.django.task_backend.libraries import library_of
from forj.integrations.django.task_backend.lookup import is_task, load_task
from forj.integrations.django.task_backend.results import (
    read_row,
    stored_result,
    task_error,
    update,
)
from forj.queues.manager import QueueManager
from forj.worker.execution.attempt import Attempt
from forj.worker.execution.stopping import Stop
from forj.worker.wiring.registry import FoundJob, JobEntry
from forj.worker.wiring.scopes import current_attempt

_OUTAGE_SNOOZE = 1.0


def find_job(alias: str, name: str, manager: QueueManager) -> FoundJob | None:
    """The job for a stored name, if that is a task's. Its module is imported on first use."""
    if not is_task(name):
        return None

    async def bind(_providers: object) -> Callable[[TaskCall, Context], object]:
        # On the loop, an import would hold up other jobs, and Django would refuse its queries.
        task = await asyncio.to_thread(_load, name)
        run = _run_async if inspect.iscoroutinefunction(task.func) else _run
        return partial(run, partial(_Run, task, alias, manager))

    entry: JobEntry[object] = JobEntry(
        name=name, target=None, source=name, signature="", bind=bind, payload=TaskCall, result=Any
    )
    return FoundJob(JobSpec(name=name, handler=name), entry, partial(_check, name))


def _load(name: str) -> Any:
    task = load_task(name)
    if task is None:
        raise Permanent(f"{name} is not a task")
    return task


def _check(name: str, call: TaskCall) -> None:
    """For `queue:verify`: raise unless the task would take these arguments."""
    try:
        task = _load(name)
        context = [None] * task.takes_context
        signature = inspect.signature(task.func, follow_wrapped=False)
        signature.bind(*context, *call.args, **call.kwargs)
    except Exception as error:
        raise InvalidPayload(f"the task cannot be called: {describe(error)}") from None


def _run(start: Callable[[Context], "_Run"], _call: TaskCall, context: Context) -> object:
    run = start(context)
    try:
        run.send("task_started")
        return run.succeed(run.call())
    except BaseException as error:
        run.fail(error)
        raise


async def _run_async(
    start: Callable[[Context], "_Run"], _call: TaskCall, context: Context
) -> object:
    """Receivers may use the ORM, so the signals are sent from the attempt's thread."""
    run = await sync_to_async(start)(context)
    try:
        await sync_to_async(run.send)("task_started")
        return await sync_to_async(run.succeed)(await run.call())
    except BaseException as error:
        await sync_to_async(run.fail)(error)
        raise


class _Run:
    """One attempt at a task. Making it reads the job from its store."""

    def __init__(self, declared: Any, alias: str, manager: QueueManager, context: Context) -> None:
        library = library_of(declared)
        assert library is not None
        try:
            row = read_row(manager.queue(context.queue), context.id)
        except QueueUnavailable:
            row = None
        if row is None:  # nothing has run, so this must not spend an attempt
            raise Snooze(_OUTAGE_SNOOZE)
        self._library = library
        self._attempt = cast(Attempt, current_attempt.get())
        self._result = stored_result(library, declared, context.queue, row, alias)

    def call(self) -> Any:
        result, task = self._result, self._result.task
        context = [self._library.base.TaskContext(task_result=result)] * task.takes_context
        return task.func(*context, *result.args, **result.kwargs)

    def send(self, signal: str) -> None:
        """A receiver's exception is logged by Django, and does not change the task's fate."""
        sender = type(self._result.task.get_backend())
        getattr(self._library.signals, signal).send_robust(sender, task_result=self._result)

    def succeed(self, returned: object) -> object:
        self._attempt.raise_if_stopped()
        try:
            value = as_json(returned, self._library)
        except (TypeError, ValueError) as error:
            raise Permanent(error) from None  # a retry would repeat the work, and the error
        self._attempt.accept(value)
        update(self._result, _return_value=value)
        self._finish("SUCCESSFUL")
        return value

    def fail(self, error: BaseException) -> None:
        """Send `task_finished`, unless the task will run again."""
        attempt, reason = self._attempt, self._attempt.stop_reason
        if self._result.is_finished or reason in (Stop.SHUTDOWN, Stop.LEASE_LOST):
            return
        if reason is Stop.CANCELLED:
            error = JobCancelled("the job was cancelled")
        else:
            if reason is Stop.TIMEOUT:
                error = TimeoutError("the attempt took too long").with_traceback(
                    error.__traceback__
                )
            if attempt._judge(error).outcome != "failed":
                return
        recorded = task_error(self._library, class_path(error), format_traceback(error))
        self._result.errors.append(recorded)
        self._finish("FAILED")

    def _finish(self, status: str) -> None:
        statuses = self._library.base.TaskResultStatus
        update(self._result, status=statuses(status), finished_at=timezone.now())
        self.send("task_finished")
