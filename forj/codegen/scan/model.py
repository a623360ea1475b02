"""What a scan finds: the declarations of one app."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from forj.codegen.diagnostics import Site
from forj.codegen.resolve.symbols import Symbol
from forj.codegen.resolve.types import Expression, Type
from forj.codegen.source.modules import Module
from forj.codegen.source.syntax import Function
from forj.core.controls import LimitSpec
from forj.core.manifest import JobSpec, StepSpec

# The arguments that forj itself passes, with no provider, by their names in generated code.
BuiltIn: TypeAlias = Literal[
    "payload",
    "argument",
    "ctx",
    "jobs",
    "sync_jobs",
    "call_next",
    "key",
    "current",
    "outcome",
    "flow",
    "sync_flow",
    "results",
]


class WrittenParameter(NamedTuple):
    module: Module
    annotation: ast.expr
    default: ast.expr | None
    is_keyword_only: bool


@dataclass(frozen=True)
class Argument:
    """A handler's parameter that is part of the job's data."""

    name: str
    type: Type
    is_keyword_only: bool
    has_default: bool
    default: Expression | None  # None if only the handler's module knows the value


@dataclass(eq=False)
class Parameter:
    """A parameter of a declared function or class, and where its argument comes from."""

    name: str
    type: Type
    site: Site
    has_default: bool = False
    is_positional: bool = False  # positional-only
    # Set by `validate`. A type is passed as a class, and None means the parameter's default.
    source: "Provider | BuiltIn | Type | None" = None
    written: "WrittenParameter | None" = None  # for a function's, which may be a job's argument

    @property
    def is_flow(self) -> bool:
        return self.source in ("flow", "sync_flow")


@dataclass(eq=False, kw_only=True)
class Declaration:
    """A function or class that generated code calls."""

    kind: ClassVar[str]  # as errors call it
    symbol: Symbol
    site: Site
    signature: str  # a fingerprint, by which a worker notices stale wiring
    is_async: bool
    parameters: list[Parameter]
    scope: Literal["app", "job"] = "app"  # whether it lasts for the worker's life, or one attempt

    def __str__(self) -> str:
        return f"{self.kind} {self.symbol.name}"

    @property
    def needs(self) -> list["Provider"]:
        """The providers of its parameters."""
        return [p.source for p in self.parameters if isinstance(p.source, Provider)]


@dataclass(eq=False, kw_only=True)
class Provider(Declaration):
    provides: Type
    style: Literal["value", "generator", "context"] = "value"  # how it hands its value over
    is_awaited: bool = False  # an `async def` that returns its value or its context manager
    variables: tuple[str, ...] = ()  # the type variables of a generic one
    bases: tuple[Type, ...] = ()  # of a class: what it can also serve as
    # Set if `validate` has derived it: from a generic one, or from a class for one of its bases.
    origin: "Provider | None" = None
    is_base: bool = False  # if so, its value is that of its only parameter

    def __str__(self) -> str:
        return f"{self.provides} ({self.site.path}:{self.site.line})"


@dataclass(frozen=True)
class Limit:
    """One limit of a job, as it was declared."""

    spec: LimitSpec
    site: Site
    refresh: Symbol | None  # the function of a floating limit


@dataclass
class WorkflowStep:
    """A call that a workflow makes of its flow. Other steps are given by their labels."""

    spec: StepSpec
    site: Site
    guards: frozenset[str]  # it runs only where `flow.added` has said True to these
    after: frozenset[str] = frozenset()  # each may come just before it
    again_after: frozenset[str] = frozenset()  # the same, from the round before, in a loop
    # If its key is computed: each way in which it is, and the guards that that way is under.
    keys: dict[str, frozenset[str]] = field(default_factory=dict)
    ways: frozenset[tuple[str, ...]] = frozenset()  # for each call: the conditions that it is under
    despite: frozenset[str] = frozenset()  # it may be reached after these have failed


@dataclass(eq=False, kw_only=True)
class Job(Declaration):
    spec: JobSpec
    module: Module
    function: Function
    steps: list[WorkflowStep] = field(default_factory=list)  # set by `validate`
    payload: Type | None  # None if it has none, or has arguments
    arguments: list[Argument] = field(default_factory=list)  # set by `validate`
    result: Type
    signals: dict[str, Type] = field(default_factory=dict)
    results: Type | None = None  # the T of its `forj.Results[T]`; set by `validate`
    permanent: tuple[Symbol, ...]
    limits: list[Limit]
    docstring: str
    is_payload_known: bool  # False if an error kept a parameter from being read
    site_of: Callable[[str, str], Site]  # given an option and a string in its value

    def __str__(self) -> str:
        return f'job "{self.spec.name}"'

    @property
    def attribute(self) -> str:
        return self.spec.attribute


class Service(Declaration):
    kind = "service"


@dataclass(eq=False, kw_only=True)
class Middleware(Declaration):
    kind = "middleware"
    order: int = 0
    returns_none: bool


class Refresher(Declaration):
    """The function of one or more floating limits."""

    kind = "refresh function"


class DispatchHook(Declaration):
    kind = "on_dispatch hook"


class OutcomeHook(Declaration):
    kind = "on_outcome hook"


@dataclass
class Declarations:
    """Everything that one app declares."""

    jobs: list[Job] = field(default_factory=list)
    providers: list[Provider] = field(default_factory=list)
    generic_providers: list[Provider] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)
    middleware: list[Middleware] = field(default_factory=list)  # the outermost first
    refreshers: list[Refresher] = field(default_factory=list)
    dispatch_hooks: list[DispatchHook] = field(default_factory=list)
    outcome_hooks: list[OutcomeHook] = field(default_factory=list)
    outbox: Provider | None = None  # the one among the providers that workers sweep
    may_lack_providers: bool = False  # an error hid one, so do not report any as missing

    @property
    def beside_jobs(self) -> list[Declaration]:
        """What a worker calls, other than jobs and providers."""
        return [*self.services, *self.middleware, *self.refreshers, *self.outcome_hooks]
