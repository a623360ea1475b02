"""The application's side of a worker: its handlers, providers and services, from open to close."""

import asyncio
import logging
import operator
import time
from collections.abc import Awaitable, Callable, Collection
from functools import cache
from typing import Any, TypeVar

from forj.client.kinds import JobKind
from forj.client.outbox.table import Table
from forj.core.controls.floating import FloatingSpec
from forj.core.errors import ConfigError, InvalidPayload
from forj.queues.manager import QueueManager
from forj.worker.errors import ServiceFailed, WorkerFailed, teardown_overrun
from forj.worker.wiring.handlers import Handler, Refresher, handlers_by_name
from forj.worker.wiring.provider_host import ProviderHost
from forj.worker.wiring.registry import (
    BlockingCall,
    MiddlewareCall,
    OutcomeCall,
    Registry,
    ServiceCall,
)

T = TypeVar("T")

log = logging.getLogger("forj.worker")


class Application:
    def __init__(
        self,
        manager: QueueManager,
        registry: Registry[Any],
        on_failure: Callable[[BaseException], None],
    ) -> None:
        self.manager = manager
        self.settings = manager.settings
        self._registry = registry
        self._on_failure = on_failure
        self._host = ProviderHost(registry.new_providers)
        self._host.task.add_done_callback(self._on_early_close)
        self.handlers = handlers_by_name(self.settings.app, registry, self._host)
        self.middleware: list[MiddlewareCall] = []  # the outermost first
        self.outcome_hooks: dict[str, OutcomeCall] = {}  # by their sources
        self.call_blocking: BlockingCall = operator.call
        self.refreshers: dict[str, Refresher] = {}  # by the limit's key, as declared
        self.kind_named = cache(self._kind_named)
        self._services: dict[str, ServiceCall] = {}
        self._serving: list[asyncio.Task[None]] = []
        self._is_closing = False

    async def open(self, queues: Collection[str], *, with_services: bool) -> None:
        """Open the providers that these queues' jobs need. Others open on first use."""
        for job in self.settings.app.jobs:
            if job.queue in queues:
                await _opening(f'the job "{job.name}"', self.handlers[job.name].open())
        for middleware in self._registry.middleware:
            bound_middleware = self._host.bind(middleware.bind)
            self.middleware.append(await _opening(middleware.source, bound_middleware))
        for hook in self._registry.outcome_hooks:
            bound_hook = self._host.bind(hook.bind)
            self.outcome_hooks[hook.source] = await _opening(hook.source, bound_hook)
        if self._registry.dispatch_hooks:
            self.call_blocking = await self._host.bind(self._registry.bind_blocking)
        await self.open_refreshers(queues)
        if with_services:
            for entry in self._registry.services:
                bound = self._host.bind(entry.bind)
                self._services[entry.source] = await _opening(f"the service {entry.source}", bound)

    def find_handler(self, name: str) -> Handler | None:
        """For a name that `handlers` lacks: the handler of a Django task, if it is one."""
        find = self._registry.find_job
        if found := find and find(name, self.manager):
            self.handlers[name] = Handler(found.spec, found.entry, self._host)
        return self.handlers.get(name)

    def start_services(self) -> None:
        self._serving = [asyncio.create_task(self._serve(*item)) for item in self._services.items()]

    async def stop_services(self, budget: float) -> None:
        self._is_closing = True
        for service in self._serving:
            service.cancel()
        if self._serving:
            await asyncio.wait(self._serving, timeout=budget)

    async def close_providers(self, deadline: float, budget: float) -> bool:
        """Close them, unless a service still runs. Returns whether they have closed in time."""
        host = self._host.task
        host.remove_done_callback(self._on_early_close)
        if all(service.done() for service in self._serving):
            self._host.close()
            await asyncio.wait([host], timeout=max(deadline - time.monotonic(), 0.05))
        if not host.done():
            self._on_failure(teardown_overrun(budget))
        elif not host.cancelled() and host.exception():
            self._on_failure(WorkerFailed("a provider's teardown failed", host.exception()))
        return host.done()

    async def open_refreshers(self, queues: Collection[str]) -> None:
        jobs = (job for job in self.settings.app.jobs if job.queue in queues)
        limits = (limit for job in jobs for limit in job.limits)
        specs = {limit.key: limit for limit in limits if isinstance(limit, FloatingSpec)}
        for entry in self._registry.refreshers:
            if entry.key in specs:
                call = await _opening(entry.source, self._host.bind(entry.bind))
                self.refreshers[entry.key] = Refresher(specs[entry.key], call)

    async def open_outbox(self) -> list[Table]:
        """The tables to sweep, in the application's own databases."""
        tables: list[Table] = []
        if self.settings.app.django:
            from forj.worker.wiring import django

            tables += django.outbox_tables()
        if self._registry.outbox:
            outbox = await _opening("the outbox", self._host.bind(self._registry.outbox))
            tables += outbox._tables()
        return tables

    def _kind_named(self, name: str) -> JobKind:
        spec = self.settings.app.job(name)
        return JobKind(spec, self._registry.jobs_by_name[spec.name].types, lambda: self.manager)

    async def _serve(self, name: str, service: ServiceCall) -> None:
        try:
            await service()
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and self._is_closing:
                raise
            self._on_failure(ServiceFailed(f"the service {name} failed", error))
        else:
            log.info("the service %s has returned", name)

    def _on_early_close(self, host: "asyncio.Task[None]") -> None:
        error = None if host.cancelled() else host.exception()
        self._on_failure(WorkerFailed("a provider has failed, and all of them have closed", error))


async def _opening(what: str, opening: Awaitable[T]) -> T:
    try:
        return await opening
    except InvalidPayload as error:
        raise ConfigError(str(error)) from None
    except Exception as error:
        raise WorkerFailed(f"cannot open the providers of {what}", error) from error
