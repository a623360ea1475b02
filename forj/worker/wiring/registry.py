"""The types of the generated registry, which hands the application's functions to the worker.

Each `bind` opens the providers that its function needs, and returns a call with them filled in.
Generated code outlives upgrades, so fields are only ever added, and with defaults.
"""

import operator
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from forj.client.kinds import JobTypes
from forj.client.outbox.table import Table
from forj.core.context import Context
from forj.core.declarations import Next
from forj.core.hooks import Outcome
from forj.core.manifest import JobSpec
from forj.queues.manager import QueueManager
from forj.worker.wiring.scopes import AsyncScope

Providers = TypeVar("Providers")  # the generated class that holds what the providers have built
P = TypeVar("P")
R = TypeVar("R")

Call: TypeAlias = Callable[[P, Context], R]
AsyncCall: TypeAlias = Callable[[P, Context], Awaitable[R]]
ServiceCall: TypeAlias = Callable[[], Awaitable[object]]
MiddlewareCall: TypeAlias = Callable[[Context, Next], Awaitable[object]]
OutcomeCall: TypeAlias = Callable[[Outcome, Context], object]  # a coroutine function, or not
RefreshCall: TypeAlias = Callable[[str, int], int | Awaitable[int]]  # takes the key and the limit


@dataclass(frozen=True, kw_only=True)
class Declared:
    """A declaration as the generator saw it, so that the worker can tell if it has changed."""

    target: object
    source: str  # "module:name"
    signature: str


@dataclass(frozen=True, kw_only=True)
class ProviderEntry(Declared):
    """A `@forj.provider`."""

    scope: Literal["app", "job"] = "app"


@dataclass(frozen=True, kw_only=True)
class JobEntry(Declared, Generic[Providers]):
    """A `@forj.job`: its handler, and the types of its payload and result."""

    name: str
    bind: Callable[[Providers], Awaitable[Call[Any, object]]]  # opens what the handler needs
    payload: object
    result: object
    signals: Mapping[str, object] = field(default_factory=dict)  # each one's type, by its name
    results: tuple[object, ...] = ()  # the T of its `forj.Results[T]`, if it takes one
    permanent: tuple[type[BaseException], ...] = ()
    needs: tuple[str, ...] = ()  # its providers' sources, each after those that it needs in turn

    @cached_property
    def types(self) -> JobTypes:
        return JobTypes(self.name, self.payload, self.result, self.signals)


@dataclass(frozen=True, kw_only=True)
class ServiceEntry(Declared, Generic[Providers]):
    """A `@forj.service`."""

    bind: Callable[[Providers], Awaitable[ServiceCall]]


@dataclass(frozen=True, kw_only=True)
class MiddlewareEntry(Declared, Generic[Providers]):
    """A `@forj.middleware`."""

    order: int
    bind: Callable[[Providers], Awaitable[MiddlewareCall]]


@dataclass(frozen=True, kw_only=True)
class RefresherEntry(Declared, Generic[Providers]):
    """The function of the floating limit whose key, as declared, is `key`."""

    key: str
    bind: Callable[[Providers], Awaitable[RefreshCall]]


@dataclass(frozen=True, kw_only=True)
class DispatchHookEntry(Declared):
    """A `@forj.on_dispatch`. Clients call it through the manifest; this lets a worker check it."""


@dataclass(frozen=True, kw_only=True)
class OutcomeHookEntry(Declared, Generic[Providers]):
    """A `@forj.on_outcome`."""

    bind: Callable[[Providers], Awaitable[OutcomeCall]]


class FoundJob(NamedTuple):
    """A job that is known only at run time, and not to the generator: a Django task."""

    spec: JobSpec
    entry: JobEntry[Any]
    check: Callable[[Any], None]  # raises `InvalidPayload` unless it could run a decoded payload


JobFinder: TypeAlias = Callable[[str, QueueManager], FoundJob | None]  # takes a stored name


class Outbox(Protocol):
    """What the application provides for SQLAlchemy."""

    def _tables(self) -> list[Table]: ...


class BlockingCall(Protocol):
    """Calls a function that may reach the application's code, in a thread of the worker's."""

    def __call__(self, function: Callable[[], R], /) -> R: ...


async def _bind_blocking(_providers: object) -> BlockingCall:
    return operator.call


@dataclass(frozen=True, kw_only=True)
class Registry(Generic[Providers]):
    """Everything that one app declares."""

    new_providers: Callable[[AsyncScope], Providers]
    providers: tuple[ProviderEntry, ...] = ()
    jobs: tuple[JobEntry[Providers], ...] = ()
    services: tuple[ServiceEntry[Providers], ...] = ()
    middleware: tuple[MiddlewareEntry[Providers], ...] = ()  # the outermost first
    refreshers: tuple[RefresherEntry[Providers], ...] = ()
    dispatch_hooks: tuple[DispatchHookEntry, ...] = ()
    outcome_hooks: tuple[OutcomeHookEntry[Providers], ...] = ()
    outbox: Callable[[Providers], Awaitable[Outbox]] | None = None
    # Never generated. Django replaces it, to manage connections around `on_dispatch` hooks.
    bind_blocking: Callable[[Providers], Awaitable[BlockingCall]] = _bind_blocking
    find_job: JobFinder | None = None  # set as the registry is loaded, never by generated code

    @cached_property
    def jobs_by_name(self) -> dict[str, JobEntry[Providers]]:
        return {job.name: job for job in self.jobs}
