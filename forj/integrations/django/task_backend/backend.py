"""The class that `TASKS` names."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from django.utils import timezone

from forj.client.clients import SyncClient
from forj.client.jobs import SyncJob
from forj.client.kinds import JobKind
from forj.client.outbox.outgoing import prepare
from forj.core.bounds import MAX_KEY_LENGTH, check_key
from forj.core.errors import ConfigError, InvalidOption
from forj.core.manifest import JobSpec
from forj.core.quoting import quoted
from forj.integrations.django.task_backend import lookup
from forj.integrations.django.task_backend.calls import TaskCall, as_json, job_priority, types_of
from forj.integrations.django.task_backend.checks import check_backend, job_options, missing_queue
from forj.integrations.django.task_backend.enqueueing import (
    enqueue_on_commit,
    open_transactions,
    pending_result,
)
from forj.integrations.django.task_backend.libraries import Library, library_of, owner_of, preferred
from forj.integrations.django.task_backend.results import (
    name_of,
    new_result,
    read_row,
    stored_result,
    update,
)
from forj.integrations.django.task_backend.wiring import client_of

if TYPE_CHECKING:
    from forj.worker.wiring.registry import JobFinder

_Base: Any = preferred().base_backend


class TaskBackend(_Base):  # type: ignore[misc]
    """Runs Django's `@task` functions on forj's workers. It also serves the backport django-tasks.

    Example:
        ```python
        TASKS = {"default": {"BACKEND": "forj.integrations.django.TaskBackend"}}
        ```

    `QUEUES` defaults to the queues in pyproject.toml. `OPTIONS` may hold `retries`, `backoff` and
    `timeout`, as `@forj.job` takes them, and `wiring`, the name of the generated package.
    """

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        # Left empty, QUEUES lets Django pass any name, and `validate_task` then holds it to forj's.
        super().__init__(alias, {"QUEUES": [], **params})

    @cached_property
    def _library(self) -> Library:
        return owner_of(self)

    @property
    def _client(self) -> SyncClient:
        return client_of(self.options.get("wiring"))

    @property
    def task_class(self) -> Any:
        """The class that `@task` makes: Django's, or the backport's."""
        return self._library.base.Task

    def validate_task(self, task: Any) -> None:
        """Raise Django's `InvalidTask` unless a worker could run this task."""
        library = self._library
        library.base_backend.validate_task(self, task)
        name = task.module_path
        if len(name) > MAX_KEY_LENGTH:
            raise library.invalid_task(f"{name} is longer than {MAX_KEY_LENGTH} characters")
        # Before `forj init`, modules must still import. The system check and `enqueue` report it.
        with suppress(ConfigError):
            app = self._client._app
            if all(queue.name != task.queue_name for queue in app.queues):
                raise library.invalid_task(f"{name}: {missing_queue(task.queue_name)}")
            if name in app.jobs_by_name:
                raise library.invalid_task(f'a job is named "{name}" too; rename one of the two')
        lookup.remember(task)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Store the task for a worker, and return its `TaskResult`.

        Inside a transaction, it is stored if and when that commits.

        Raises:
            TypeError: An argument is not JSON.
            forj.QueueUnavailable: The store cannot be reached.
        """
        self.validate_task(task)
        library, name = library_of(task) or self._library, task.module_path
        if task.func.__module__ == "__main__" or task.func.__name__ == "<lambda>":
            raise library.invalid_task(f"no worker could find {name}; define it in a module")
        if task.backend != self.alias:
            task = task.using(backend=self.alias)
        run_after = task.run_after
        if run_after is not None and timezone.is_naive(run_after):
            run_after = timezone.make_aware(run_after, timezone.get_default_timezone())
        priority = int(task.priority)
        call = TaskCall(
            as_json(args, library), as_json(kwargs, library), self.alias, priority, run_after
        )
        spec = JobSpec(
            name=name, handler=name, queue=task.queue_name, priority=job_priority(priority)
        )
        job: SyncJob[TaskCall, Any] = SyncJob(JobKind(spec, types_of(name), self._client._manager))
        options = job_options(self.options)
        options["at"] = run_after

        if aliases := open_transactions():
            outgoing = prepare(job.step(call, **options), is_async=False)
            result = new_result(library, task, outgoing.handle.id, call)
            enqueue_on_commit(outgoing, aliases, result, partial(self._announce, library, result))
        else:
            result = new_result(library, task, job.dispatch(call, **options).id, call)
            self._announce(library, result)
        return result

    def get_result(self, result_id: str) -> Any:
        """Read a task's `TaskResult` from the store. Its id is also its job's.

        Raises:
            TaskResultDoesNotExist: No task has this id, or retention has removed it.
        """
        missing = self._library.no_result(f"no task has the id {quoted(result_id)}")
        try:
            check_key(result_id, "id")
        except InvalidOption:
            raise missing from None
        if pending := pending_result(result_id):
            return copy(pending)
        for queue in self._client._manager().queues():
            row = read_row(queue, result_id)
            task = row and lookup.load_task(name_of(row))
            if row and (library := library_of(task)):
                return stored_result(library, task, queue.name, row, self.alias)
        raise missing

    def check(self, **kwargs: Any) -> Iterable[Any]:
        """Django's system checks for this backend."""
        return list(check_backend(self.alias, self.queues, self.options))

    def _announce(self, library: Library, result: Any) -> None:
        update(result, enqueued_at=timezone.now())
        library.signals.task_enqueued.send(type(self), task_result=result)

    @staticmethod
    def _forj_job_finder(alias: str) -> "JobFinder":
        """A worker calls this as it starts. It knows forj's backends by this method."""
        from forj.integrations.django.task_backend.running import find_job

        lookup.import_task_modules()
        return partial(find_job, alias)
