"""What a scan finds: the declarations of one app."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from forj.codegen.annotations import Type
from forj.codegen.diagnostics import Site
from forj.codegen.symbols import Symbol
from forj.core.limits import LimitSpec
from forj.core.manifest import JobSpec

# What the runtime passes with no provider.
Given: TypeAlias = Literal["payload", "ctx", "jobs", "sync_jobs", "call_next", "key", "current"]


@dataclass(eq=False)
class Parameter:
    name: str
    type: Type
    site: Site
    has_default: bool = False
    is_positional: bool = False  # only
    source: "Provider | Given | None" = None  # once resolved; None leaves it to its default


@dataclass(eq=False, kw_only=True)
class Declaration:
    symbol: Symbol
    site: Site
    signature: str
    is_async: bool
    parameters: list[Parameter]

    @property
    def needs(self) -> list["Provider"]:
        return [p.source for p in self.parameters if isinstance(p.source, Provider)]


@dataclass(eq=False, kw_only=True)
class Provider(Declaration):
    provides: Type
    scope: Literal["app", "job"]
    style: Literal["value", "generator", "context"]
    is_awaited: bool  # an `async def` that returns its value or its context manager

    def __str__(self) -> str:
        return f"{self.provides} ({self.site.path}:{self.site.line})"


@dataclass(frozen=True)
class Limit:
    spec: LimitSpec
    site: Site
    refresh: Symbol | None  # of a floating one


@dataclass(eq=False, kw_only=True)
class Job(Declaration):
    spec: JobSpec
    payload: Type | None
    result: Type
    permanent: tuple[Symbol, ...]
    limits: list[Limit]
    docstring: str

    def __str__(self) -> str:
        return f'job "{self.spec.name}"'

    @property
    def attribute(self) -> str:
        return self.spec.attribute


@dataclass(eq=False, kw_only=True)
class Service(Declaration):
    def __str__(self) -> str:
        return f"service {self.symbol.name}"


@dataclass(eq=False, kw_only=True)
class Middleware(Declaration):
    order: int
    returns_none: bool

    def __str__(self) -> str:
        return f"middleware {self.symbol.name}"


@dataclass(eq=False, kw_only=True)
class Refresher(Declaration):
    """The function of one or more floating limits."""

    def __str__(self) -> str:
        return f"refresh function {self.symbol.name}"


@dataclass
class Declarations:
    jobs: list[Job] = field(default_factory=list)
    providers: list[Provider] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)
    middleware: list[Middleware] = field(default_factory=list)  # the outermost first
    refreshers: list[Refresher] = field(default_factory=list)
    outbox: Provider | None = None  # the one among the providers that workers sweep
    may_lack_providers: bool = False  # an error kept one from being read

    @property
    def beside_jobs(self) -> list[Declaration]:
        """What else a worker binds and calls."""
        return [*self.services, *self.middleware, *self.refreshers]
