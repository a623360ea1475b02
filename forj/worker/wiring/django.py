"""What a worker does for a Django project. No other project imports this."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from forj.client.outbox.table import Table
from forj.core.errors import ConfigError
from forj.queues.manager import QueueManager
from forj.worker.wiring.registry import FoundJob, JobFinder, Registry

try:
    import django
    from asgiref.sync import ThreadSensitiveContext, sync_to_async
    from django.apps import apps
    from django.conf import settings
    from django.db import Error, connections
    from django.utils.module_loading import import_string
except ModuleNotFoundError as missing:
    raise ConfigError(
        f"pyproject.toml names Django settings, but this Python has no {missing.name}; "
        "install Django, or remove the key django and run `forj generate`"
    ) from None

_VARIABLE = "DJANGO_SETTINGS_MODULE"

_Call = Callable[..., Any]
_Connection = Any  # Django has no types of its own

_has_orm_thread = ContextVar("has_orm_thread", default=False)


def set_up(default_settings: str) -> None:
    if apps.ready:  # by the host program or the test runner, whose logging must stay
        return
    module = os.environ[_VARIABLE] = os.environ.get(_VARIABLE) or default_settings
    try:
        django.setup(set_prefix=False)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the application's own import, and its own traceback
        where = "the key django in pyproject.toml" if module == default_settings else _VARIABLE
        raise ConfigError(f'cannot find the Django settings "{module}"; correct {where}') from None


def has_outbox() -> bool:
    return bool(apps.is_installed("forj.integrations.django"))


def outbox_tables() -> list[Table]:
    return list(apps.get_app_config("forj").outbox_tables()) if has_outbox() else []


def _task_finder() -> JobFinder | None:
    """What finds the tasks of Django's tasks API, if the setting TASKS has forj's backend."""
    for alias, backend in getattr(settings, "TASKS", {}).items():
        try:
            backend_class = import_string(backend.get("BACKEND", ""))
        except ImportError:  # Django reports it, if that backend is ever used
            continue
        if hasattr(backend_class, "_forj_job_finder"):
            finder: JobFinder = backend_class._forj_job_finder(alias)
            return finder
    return None


def managing_connections(registry: Registry[Any]) -> Registry[Any]:
    """The same registry, with Django's tasks added.

    Stale connections are closed around each call, as around a request.
    """
    callers_connections = _callers_connections()

    def managed(bind: Callable[[Any], Awaitable[_Call]]) -> Callable[[Any], Awaitable[_Call]]:
        async def bind_managed(providers: object) -> _Call:
            call = await bind(providers)
            lent = list(filter(_is_in_test_case, await callers_connections()))
            wrap = _around_async if inspect.iscoroutinefunction(call) else _around_sync
            return wrap(call, lent)

        return bind_managed

    find_task = _task_finder()

    def find_job(name: str, manager: QueueManager) -> FoundJob | None:
        found = find_task(name, manager) if find_task else None
        if found is None:
            return None
        return found._replace(entry=replace(found.entry, bind=managed(found.entry.bind)))

    return replace(
        registry,
        find_job=find_job,
        jobs=tuple(replace(each, bind=managed(each.bind)) for each in registry.jobs),
        middleware=tuple(replace(each, bind=managed(each.bind)) for each in registry.middleware),
        refreshers=tuple(replace(each, bind=managed(each.bind)) for each in registry.refreshers),
        outcome_hooks=tuple(
            replace(each, bind=managed(each.bind)) for each in registry.outcome_hooks
        ),
        bind_blocking=managed(registry.bind_blocking),
    )


def _callers_connections() -> Callable[[], Awaitable[list[_Connection]]]:
    """A way to get the caller's connections from any loop. The caller may be a test."""
    own: list[_Connection] = []
    loop = None
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        own = connections.all()

    async def get() -> list[_Connection]:
        if loop is None or not loop.is_running():
            return own
        # An async test's belong to a thread that only its own loop can reach.
        asked = asyncio.run_coroutine_threadsafe(sync_to_async(connections.all)(), loop)
        return list(await asyncio.wrap_future(asked))

    return get


def _around_sync(call: _Call, lent: list[_Connection]) -> _Call:
    def around(*arguments: object) -> object:
        _close_stale()
        _borrow(lent)
        try:
            return call(*arguments)
        finally:
            _give_back(lent)
            _close_stale()

    return around


def _around_async(call: _Call, lent: list[_Connection]) -> _Call:
    async def around(*arguments: object) -> object:
        if _has_orm_thread.get():  # from a middleware
            return await call(*arguments)
        async with _orm_thread(lent):
            return await call(*arguments)

    return around


@asynccontextmanager
async def _orm_thread(lent: list[_Connection]) -> AsyncIterator[None]:
    """A thread for one attempt's `sync_to_async` calls, as an ASGI request has.

    In asgiref's shared one, jobs would queue behind each other, and close each other's cursors.
    """

    def finish() -> None:
        _give_back(lent)
        _close_stale(is_last_use=True)

    token = _has_orm_thread.set(True)
    try:
        async with ThreadSensitiveContext():  # type: ignore[no-untyped-call, unused-ignore]
            if lent:
                await sync_to_async(_borrow)(lent)
            try:
                yield
            finally:
                await sync_to_async(finish)()
    finally:
        _has_orm_thread.reset(token)


def _close_stale(*, is_last_use: bool = False) -> None:
    for connection in connections.all(initialized_only=True):
        if _is_in_test_case(connection):
            continue
        connection.queries_log.clear()
        with suppress(Error):  # a connection that cannot be closed is no reason to fail a job
            if is_last_use:
                connection.close()
            else:
                connection.close_if_unusable_or_obsolete()
        if connection.in_atomic_block:  # never left, so Django would refuse to reconnect
            del connections[connection.alias]


def _is_in_test_case(connection: _Connection) -> bool:
    return any(getattr(block, "_from_testcase", False) for block in connection.atomic_blocks)


def _borrow(lent: list[_Connection]) -> None:
    """A `TestCase` commits nothing, so only its own connections can see its rows."""
    for connection in lent:
        connection.inc_thread_sharing()
        connections[connection.alias] = connection


def _give_back(lent: list[_Connection]) -> None:
    for connection in lent:
        connection.dec_thread_sharing()
