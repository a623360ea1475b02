"""The expressions and statements of generated code. The templates put them in their places."""

import re
from collections.abc import Iterable

from forj.codegen.annotations import NONE, UNION, Type
from forj.codegen.graph import in_dependency_order
from forj.codegen.imports import Imports, qualified, unique
from forj.codegen.layout import Code, Group, call, literal, prefixed, tuple_of
from forj.codegen.model import Declaration, Declarations, Job, Middleware, Provider
from forj.codegen.policies import describe, spec_fields
from forj.codegen.symbols import Symbol
from forj.core.manifest import JobSpec, QueueSpec

# What the templates use as variables.
_TEMPLATE_NAMES = (
    "Harness",
    "_app",
    "annotations",
    "attempt",
    "call",
    "call_next",
    "ctx",
    "current",
    "harness",
    "key",
    "new_providers",
    "payload",
    "providers",
    "scope",
    "self",
)


class Names:
    """What generated code calls each declaration, in every file."""

    def __init__(self, found: Declarations) -> None:
        self.taken = {*_TEMPLATE_NAMES, "forj", "runtime", "field", "jobs", "sync_jobs"}
        self.binder: dict[Declaration, str] = {}
        self.variable: dict[Provider, str] = {}
        self.opener: dict[Provider, str] = {}
        self.taken |= {job.attribute for job in found.jobs}
        for job in found.jobs:
            self.binder[job] = unique([f"bind_{job.attribute}"], self.taken)
        for other in found.beside_jobs:
            wanted = [other.symbol.name, qualified(other.symbol, other.symbol.name)]
            self.binder[other] = unique([f"bind_{name}" for name in wanted], self.taken)
        for provider in sorted(found.providers, key=lambda provider: provider.symbol):
            name = _snake_case(provider.symbol.name)
            self.variable[provider] = name = unique(
                [name, qualified(provider.symbol, name)], self.taken
            )
            self.opener[provider] = unique([f"open_{name}"], self.taken)
        # For an import whose own name is taken.
        self.fallbacks = {
            **{provider.symbol: f"provide_{name}" for provider, name in self.variable.items()},
            **{job.symbol: f"handle_{job.attribute}" for job in found.jobs},
        }
        self.taken -= {"forj", "runtime", "field"}


def _snake_case(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower().strip("_")
    return words if words.isidentifier() else f"provided_{words}"


class Snippets:
    def __init__(self, names: Names, imports: Imports) -> None:
        self._names = names
        self._imports = imports

    def type(self, type: Type | None) -> str:
        return (type or NONE).write(self._imports.type)

    def signature(self, head: str, parameters: Iterable[str], returns: str) -> Group:
        return Group(f"{head}(", list(parameters), f") -> {returns}:")

    # The manifest

    def queue_spec(self, queue: QueueSpec) -> Code:
        fields = {name: value for name, value in vars(queue).items() if value is not None}
        return _record("QueueSpec", {name: literal(value) for name, value in fields.items()})

    def job_spec(self, spec: JobSpec) -> Code:
        return _record("JobSpec", spec_fields(spec, self._imports.value))

    # The clients

    def job_class(self, job: Job, prefix: str) -> str:
        return f"runtime.{prefix}{'Job' if job.payload else 'BareJob'}"

    def job_type(self, job: Job, prefix: str) -> str:
        arguments = [job.payload, job.result] if job.payload else [job.result]
        return f"{self.job_class(job, prefix)}[{', '.join(map(self.type, arguments))}]"

    def job_help(self, job: Job) -> str:
        spec = job.spec
        place = f"Job `{spec.name}`, on the queue `{spec.queue}`."
        facts = "\n".join([place, *describe(spec), f"Handler: `{spec.handler}`."])
        return f"{job.docstring}\n\n{facts}" if job.docstring.strip() else facts

    def job_attribute(self, job: Job, prefix: str) -> tuple[str, Code]:
        """The imports that the attribute makes on first use, and its value."""
        imported: set[Symbol] = set()

        def write(type: Type | None) -> str:
            return (type or NONE).write(
                lambda s: self._imports.spell(s, imported), with_metadata=True
            )

        types = f"payload={write(job.payload)}", f"result={write(job.result)}"
        value = call(
            self.job_class(job, prefix), call("self._kind", literal(job.spec.name), *types)
        )
        return self._imports.in_function(imported, indent=8), value

    # The registry

    def singletons(self, declaration: Declaration) -> list[Provider]:
        """What a binder opens: the singletons that the handler or its job-scoped providers take."""
        users = [declaration, *self.job_scoped(declaration)]
        return list(dict.fromkeys(p for user in users for p in user.needs if p.scope == "app"))

    def job_scoped(self, declaration: Declaration) -> list[Provider]:
        scoped = [provider for provider in declaration.needs if provider.scope == "job"]
        return [provider for provider in in_dependency_order(scoped) if provider.scope == "job"]

    def accepted(self, result: Code) -> Code:
        """The scope checks a result before its providers commit."""
        return call("return attempt.accept", result)

    def replaceable(self, provider: Provider) -> str:
        members = (
            provider.provides.arguments if provider.provides.head == UNION else [provider.provides]
        )
        written = [self.type(member) for member in members if member != NONE]
        return " | ".join([*written, "runtime.Unset", *["None"] * (NONE in members)])

    def invoke(self, declaration: Declaration, *, opens: bool = False) -> Code:
        """The direct call. It takes its providers from local variables, unless it `opens` them."""
        arguments = []
        for parameter in declaration.parameters:
            source = parameter.source
            if source is None:
                continue
            if isinstance(source, Provider):
                opened = f"await {self._names.opener[source]}(providers)"
                value = opened if opens else self._names.variable[source]
            else:
                value = f"providers.{source}" if source in ("jobs", "sync_jobs") else source
            arguments.append(value if parameter.is_positional else f"{parameter.name}={value}")
        return call(self._imports.value(declaration.symbol), *arguments)

    def build(self, provider: Provider, scope: str, *, can_await: bool) -> Code:
        """The provider's value, entered on `scope` if it has a teardown."""
        code = self.invoke(provider, opens=provider.scope == "app")
        if provider.is_awaited:
            code = prefixed("await ", code) if can_await else call(f"{scope}.wait", code)
        if provider.style == "value":
            return code
        entered = call(f"{scope}.enter_{'async_' * provider.is_async}{provider.style}", code)
        return prefixed("await " * (provider.is_async and can_await), entered)

    def refresher_entries(self, found: Declarations) -> list[Code]:
        """One for each key, though keys may share a function."""
        refreshers = {refresher.symbol: refresher for refresher in found.refreshers}
        limits = (limit for job in found.jobs for limit in job.limits)
        by_key = {limit.spec.key: refreshers[limit.refresh] for limit in limits if limit.refresh}
        return [
            _record("RefresherEntry", {"key": literal(key), **self._declared(by_key[key])})
            for key in sorted(by_key)
        ]

    def entries(self, declarations: Iterable[Declaration]) -> list[Code]:
        return list(map(self._entry, declarations))

    def _declared(self, declaration: Declaration) -> dict[str, Code]:
        fields: dict[str, Code] = {
            "target": self._imports.value(declaration.symbol),
            "source": literal(_source(declaration)),
            "signature": literal(declaration.signature),
        }
        if declaration in self._names.binder:
            fields["bind"] = self._names.binder[declaration]
        return fields

    def _entry(self, declaration: Declaration) -> Code:
        value, fields = self._imports.value, self._declared(declaration)
        if isinstance(declaration, Provider):
            return _record("ProviderEntry", fields | {"scope": literal(declaration.scope)})
        if isinstance(declaration, Middleware):
            return _record("MiddlewareEntry", fields | {"order": literal(declaration.order)})
        if not isinstance(declaration, Job):
            return _record("ServiceEntry", fields)
        fields["payload"] = (declaration.payload or NONE).write(value, with_metadata=True)
        fields["result"] = declaration.result.write(value, with_metadata=True)
        if declaration.permanent:
            fields["permanent"] = tuple_of([value(symbol) for symbol in declaration.permanent])
        if needs := in_dependency_order(declaration.needs):
            fields["needs"] = tuple_of([literal(_source(provider)) for provider in needs])
        return _record("JobEntry", {"name": literal(declaration.spec.name), **fields})


def _source(declaration: Declaration) -> str:
    return f"{declaration.symbol.module}:{declaration.symbol.name}"


def _record(kind: str, fields: dict[str, Code]) -> Code:
    arguments = [prefixed(f"{name}=", value) for name, value in fields.items()]
    return call(f"runtime.{kind}", *arguments, is_tall=True)
