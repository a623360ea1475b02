"""What a generated registry hands to the worker. Fields are only ever added, with defaults."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar

from forj.client.kinds import JobTypes
from forj.client.outbox.table import Table
from forj.core.context import Context
from forj.core.declarations import Next
from forj.worker.scopes import AsyncScope

Providers = TypeVar("Providers")  # the generated class that holds what the providers have built
P = TypeVar("P")
R = TypeVar("R")

Call: TypeAlias = Callable[[P, Context], R]
AsyncCall: TypeAlias = Callable[[P, Context], Awaitable[R]]
ServiceCall: TypeAlias = Callable[[], Awaitable[object]]
MiddlewareCall: TypeAlias = Callable[[Context, Next], Awaitable[object]]
RefreshCall: TypeAlias = Callable[[str, int], int | Awaitable[int]]  # takes the key and the limit


@dataclass(frozen=True, kw_only=True)
class Declared:
    """A declaration as the generator saw it, so that the worker can tell if it has changed."""

    target: object
    source: str  # "module:name"
    signature: str


@dataclass(frozen=True, kw_only=True)
class ProviderEntry(Declared):
    scope: Literal["app", "job"] = "app"


@dataclass(frozen=True, kw_only=True)
class JobEntry(Declared, Generic[Providers]):
    name: str
    bind: Callable[[Providers], Awaitable[Call[Any, object]]]  # opens what the handler needs
    payload: object
    result: object
    permanent: tuple[type[BaseException], ...] = ()
    needs: tuple[str, ...] = ()  # its providers' sources, each after those that it needs in turn

    @cached_property
    def types(self) -> JobTypes:
        return JobTypes(self.name, self.payload, self.result)


@dataclass(frozen=True, kw_only=True)
class ServiceEntry(Declared, Generic[Providers]):
    bind: Callable[[Providers], Awaitable[ServiceCall]]


@dataclass(frozen=True, kw_only=True)
class MiddlewareEntry(Declared, Generic[Providers]):
    order: int
    bind: Callable[[Providers], Awaitable[MiddlewareCall]]


@dataclass(frozen=True, kw_only=True)
class RefresherEntry(Declared, Generic[Providers]):
    """The function of the floating limit whose key, as declared, is `key`."""

    key: str
    bind: Callable[[Providers], Awaitable[RefreshCall]]


class Outbox(Protocol):
    """What the application provides for SQLAlchemy."""

    def _tables(self) -> list[Table]: ...


@dataclass(frozen=True, kw_only=True)
class Registry(Generic[Providers]):
    new_providers: Callable[[AsyncScope], Providers]
    providers: tuple[ProviderEntry, ...] = ()
    jobs: tuple[JobEntry[Providers], ...] = ()
    services: tuple[ServiceEntry[Providers], ...] = ()
    middleware: tuple[MiddlewareEntry[Providers], ...] = ()  # the outermost first
    refreshers: tuple[RefresherEntry[Providers], ...] = ()
    outbox: Callable[[Providers], Awaitable[Outbox]] | None = None

    @cached_property
    def jobs_by_name(self) -> dict[str, JobEntry[Providers]]:
        return {job.name: job for job in self.jobs}
