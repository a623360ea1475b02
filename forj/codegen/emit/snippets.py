"""The expressions and statements of generated code. The templates put them in their places."""

from collections.abc import Iterable, Mapping
from functools import partial

from forj.codegen.emit.arguments import ArgumentsCode, payload_type
from forj.codegen.emit.imports import Imports
from forj.codegen.emit.layout import Code, Group, call, prefixed, tuple_of
from forj.codegen.emit.names import Names
from forj.codegen.emit.policies import describe, place_of, spec_fields
from forj.codegen.literals import literal
from forj.codegen.resolve.symbols import Symbol
from forj.codegen.resolve.types import NONE, UNION, NameOf, Type
from forj.codegen.scan.model import Declaration, Declarations, Job, Middleware, Provider
from forj.codegen.validate.providers import in_dependency_order
from forj.core.manifest import JobSpec, QueueSpec


class Snippets:
    """What the templates know as `code`. It records the imports that its snippets need."""

    def __init__(self, names: Names, imports: Imports, wiring: str) -> None:
        self._wiring = wiring
        self._names = names
        self._imports = imports

    def type(self, type: Type | None) -> str:
        return (type or NONE).write(self._imports.type)

    def signature(self, head: str, parameters: Iterable[str], returns: str) -> Group:
        return Group(f"{head}(", list(parameters), f") -> {returns}:")

    # The manifest

    def queue_spec(self, queue: QueueSpec) -> Code:
        fields = {name: literal(value) for name, value in vars(queue).items() if value is not None}
        if queue.fair:
            del fields["fair"]
        return _record("QueueSpec", fields)

    def job_spec(self, spec: JobSpec) -> Code:
        return _record("JobSpec", spec_fields(spec, self._imports.value))

    def dispatch_hooks(self, found: Declarations) -> tuple[str, Code]:
        """The statements that import the hooks, and the tuple of them."""
        imported: set[Symbol] = set()
        hooks = [self._imports.name_of(hook.symbol, imported) for hook in found.dispatch_hooks]
        return self._imports.in_function(imported, indent=4), tuple_of(hooks)

    # The clients

    def arguments(self, job: Job) -> ArgumentsCode:
        return ArgumentsCode(job, self._names.stem[job], self._imports)

    def job_class(self, job: Job, prefix: str) -> str:
        """`prefix` is "Sync" for the blocking client, and empty for the async one."""
        if job.arguments:
            return f"{prefix}{self._names.stem[job]}Job"
        return f"runtime.{prefix}{'Job' if job.payload else 'BareJob'}"

    def job_type(self, job: Job, prefix: str) -> str:
        if job.arguments:
            return self.job_class(job, prefix)
        arguments = [job.payload, job.result] if job.payload else [job.result]
        return f"{self.job_class(job, prefix)}[{', '.join(map(self.type, arguments))}]"

    def job_help(self, job: Job) -> str:
        """What an editor shows for a job: its handler's docstring, then its policy."""
        spec = job.spec
        facts = "\n".join([place_of(spec), *describe(spec), f"Handler: `{spec.handler}`."])
        return f"{job.docstring}\n\n{facts}" if job.docstring.strip() else facts

    def job_attribute(self, job: Job, prefix: str) -> tuple[str, Code]:
        """The imports that the attribute makes on first use, and its value."""
        imported: set[Symbol] = set()
        name_of = partial(self._imports.name_of, imported=imported)
        payload = prefixed("payload=", self._payload_value(job, name_of))
        result = job.result.write(name_of, with_metadata=True)
        signals = [prefixed("signals=", _signal_types(job, name_of))] if job.signals else []
        kind = call("self._kind", literal(job.spec.name), payload, f"result={result}", *signals)
        value = call(self.job_class(job, prefix), kind)
        return self._imports.in_function(imported, indent=8), value

    def _payload_value(self, job: Job, name_of: NameOf) -> Code:
        if job.arguments:
            return payload_type(job, self._names.stem[job], name_of)
        return (job.payload or NONE).write(name_of, with_metadata=True)

    # The registry

    def payload_annotation(self, job: Job) -> str:
        if job.arguments:
            name = f"{self._names.stem[job]}Arguments"
            return self._imports.value(Symbol(f"{self._wiring}.client", name))
        return self.type(job.payload)

    def singletons(self, declaration: Declaration) -> list[Provider]:
        """The app-scoped providers that a declaration, or its job-scoped providers, take."""
        users = [declaration, *self.job_scoped(declaration)]
        return list(dict.fromkeys(p for user in users for p in user.needs if p.scope == "app"))

    def job_scoped(self, declaration: Declaration) -> list[Provider]:
        """The providers to build for each attempt, each after those that it needs."""
        scoped = [provider for provider in declaration.needs if provider.scope == "job"]
        return [provider for provider in in_dependency_order(scoped) if provider.scope == "job"]

    def replaceable(self, provider: Provider) -> str:
        """The type of a provider's slot, which a test may fill in, and which starts as UNSET."""
        provides = provider.provides
        members = provides.arguments if provides.head == UNION else [provides]
        written = [self.type(member) for member in members if member != NONE] + ["runtime.Unset"]
        if NONE in members:
            written.append("None")
        return " | ".join(written)

    def invoke(self, declaration: Declaration, *, opens: bool = False) -> Code:
        """The call of a declaration. Providers come from variables, or from openers if `opens`."""
        arguments = []
        for parameter in declaration.parameters:
            source = parameter.source
            if source is None or source == "argument":
                continue
            if source == "results":
                value = self._batch_results(declaration)
            elif isinstance(source, Provider):
                opened = f"await {self._names.opener[source]}(providers)"
                value = opened if opens else self._names.variable[source]
            elif isinstance(source, Type):
                value = source.write(self._imports.value)
            elif source in ("flow", "sync_flow"):
                value = f"runtime.{source}()"
            else:
                value = f"providers.{source}" if source in ("jobs", "sync_jobs") else source
            if isinstance(declaration, Provider) and declaration.is_base:
                return value
            arguments.append(value if parameter.is_positional else f"{parameter.name}={value}")
        if isinstance(declaration, Job) and declaration.arguments:
            arguments.append("**payload")
        return call(self._imports.value(declaration.symbol), *arguments)

    def _batch_results(self, job: Declaration) -> str:
        assert isinstance(job, Job) and job.results is not None
        type = job.results.write(self._imports.value, with_metadata=True)
        read = "await runtime.batch_results_async" if job.is_async else "runtime.batch_results"
        return f"{read}(ctx, providers.sync_jobs, {type})"

    def build(self, provider: Provider, scope: str, *, can_await: bool) -> Code:
        """The provider's value, entered on `scope` if it has a teardown."""
        code = self.invoke(provider, opens=provider.scope == "app")
        if provider.is_awaited:
            code = prefixed("await ", code) if can_await else call(f"{scope}.wait", code)
        if provider.style == "value":
            return code
        if not provider.is_async:
            return call(f"{scope}.enter_{provider.style}", code)
        entered = call(f"{scope}.enter_async_{provider.style}", code)
        return prefixed("await ", entered) if can_await else entered

    def refresher_entries(self, found: Declarations) -> list[Code]:
        """The registry's entry for each floating limit's key. Keys may share a function."""
        refreshers = {refresher.symbol: refresher for refresher in found.refreshers}
        limits = (limit for job in found.jobs for limit in job.limits)
        by_key = {limit.spec.key: refreshers[limit.refresh] for limit in limits if limit.refresh}
        return [
            _record("RefresherEntry", {"key": literal(key), **self._declared(by_key[key])})
            for key in sorted(by_key)
        ]

    def provider_entries(self, found: Declarations) -> list[Code]:
        declared = [provider for provider in found.providers if not provider.origin]
        return self.entries([*declared, *found.generic_providers])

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
            return _record(f"{type(declaration).__name__}Entry", fields)
        fields["payload"] = self._payload_value(declaration, value)
        fields["result"] = declaration.result.write(value, with_metadata=True)
        if declaration.signals:
            fields["signals"] = _signal_types(declaration, value)
        if declaration.results:
            fields["results"] = tuple_of([declaration.results.write(value, with_metadata=True)])
        if declaration.permanent:
            fields["permanent"] = tuple_of([value(symbol) for symbol in declaration.permanent])
        if needs := in_dependency_order(declaration.needs):
            fields["needs"] = tuple_of(
                list(dict.fromkeys(literal(_source(each)) for each in needs))
            )
        return _record("JobEntry", {"name": literal(declaration.spec.name), **fields})


def _signal_types(job: Job, name_of: NameOf) -> Code:
    types = {name: type.write(name_of, with_metadata=True) for name, type in job.signals.items()}
    return Group("{", [f"{literal(name)}: {type}" for name, type in types.items()], "}")


def _source(declaration: Declaration) -> str:
    return f"{declaration.symbol.module}:{declaration.symbol.name}"


def _record(kind: str, fields: Mapping[str, Code]) -> Code:
    arguments = [prefixed(f"{name}=", value) for name, value in fields.items()]
    return call(f"runtime.{kind}", *arguments, is_tall=True)
