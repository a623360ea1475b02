"""Reads one decorated definition into a declaration."""

import ast

from forj.codegen.config.project import AppConfig
from forj.codegen.diagnostics import Diagnostic, Diagnostics, Site, reporting_deep_nesting
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.symbols import Resolver
from forj.codegen.resolve.types import NONE
from forj.codegen.scan.model import (
    BuiltIn,
    Declarations,
    DispatchHook,
    Job,
    Limit,
    Middleware,
    OutcomeHook,
    Refresher,
    Service,
)
from forj.codegen.scan.options import OptionReader
from forj.codegen.scan.parameters import ParameterReader
from forj.codegen.scan.providers import ProviderReader, type_parameters
from forj.codegen.source.modules import Module
from forj.codegen.source.syntax import Function, yields
from forj.core.controls import to_limits
from forj.core.manifest import JobSpec
from forj.core.signatures import Definition

_REFRESH_ARGUMENTS: dict[str, BuiltIn] = {"builtins.str": "key", "builtins.int": "current"}
_NEVER = {
    "typing.Never",
    "typing.NoReturn",
    "typing_extensions.Never",
    "typing_extensions.NoReturn",
}


class DeclarationReader:
    """Collects an app's declarations in `found`."""

    def __init__(self, app: AppConfig, resolver: Resolver, diagnostics: Diagnostics) -> None:
        self.found = Declarations()
        self._resolver = resolver
        self._types = TypeReader(resolver)
        self._diagnostics = diagnostics
        self._parameters = ParameterReader(resolver, self._types, diagnostics)
        self._providers = ProviderReader(resolver, self._types, self._parameters)
        self._options = OptionReader(app, resolver, diagnostics)

    def read(self, module: Module, definition: Definition, kind: str, decorator: ast.expr) -> None:
        """`kind` is the name of forj's decorator, or "refresh function"."""
        site, name = module.site(definition), definition.name
        if kind != "provider" and type_parameters(module, definition):
            message = f"the {kind} {name} is generic, so forj cannot tell its types"
            help = "declare a function with concrete types that calls it"
            raise Diagnostic(site, "bad-declaration", message, help)
        with reporting_deep_nesting(site, name):
            self._read(module, definition, kind, decorator)

    def _read(self, module: Module, definition: Definition, kind: str, decorator: ast.expr) -> None:
        if kind == "provider":
            errors = self._diagnostics.count
            options, _ = self._options.read(module, decorator, "provider")
            provider = self._providers.read(module, definition, options)
            if self._diagnostics.count == errors:
                found = self.found
                (found.generic_providers if provider.variables else found.providers).append(
                    provider
                )
            else:  # leave it out, since a wrong scope or type would cause further, false errors
                self.found.may_lack_providers = True
            return
        if isinstance(definition, ast.ClassDef) or yields(definition):
            shape = "a class" if isinstance(definition, ast.ClassDef) else "a generator"
            message = f"the {kind} {definition.name} is {shape}, so calling it would do no work"
            help = "use a plain `def` or `async def`"
            raise Diagnostic(module.site(definition), "bad-declaration", message, help)
        if kind == "job":
            self._read_job(module, definition, decorator)
        elif kind == "middleware":
            self._read_middleware(module, definition, decorator)
        elif kind == "refresh function":
            self._read_refresher(module, definition)
        elif kind != "service" and isinstance(decorator, ast.Call):
            message, help = f"@forj.{kind} takes no options", "remove the brackets"
            raise Diagnostic(module.site(decorator), "bad-declaration", message, help)
        elif kind == "on_dispatch":
            self._read_dispatch_hook(module, definition)
        elif kind == "on_outcome":
            self._read_outcome_hook(module, definition)
        elif isinstance(definition, ast.AsyncFunctionDef) and not isinstance(decorator, ast.Call):
            self.found.services.append(
                Service(**self._parameters.common_fields(module, definition))
            )
        else:
            help = "write @forj.service, with no arguments, above an `async def`"
            message = f"{definition.name} cannot be a service"
            raise Diagnostic(module.site(decorator), "bad-declaration", message, help)

    def _read_job(self, module: Module, function: Function, decorator: ast.expr) -> None:
        options, nodes = self._options.read(module, decorator, "job")
        errors = self._diagnostics.count
        common = self._parameters.common_fields(module, function)
        is_payload_known = self._diagnostics.count == errors
        result = NONE
        with self._diagnostics.catching():
            result = self._parameters.returned(module, function, is_serialized=True)
        if "name" not in nodes:
            help = 'write @forj.job("emails:welcome")'
            message = f"the job {function.name} has no name"
            raise Diagnostic(module.site(decorator), "bad-job-name", message, help)
        if "name" not in options:  # it was invalid, which has been reported
            return
        payload = next((p for p in common["parameters"] if p.name == "payload"), None)
        if payload is not None:
            payload.source = "payload"

        def site_of(option: str, text: str) -> Site:
            return nodes[option].site_of(text)

        permanent, declared = options.pop("permanent", ()), options.pop("limits", ())
        signals = {}
        for name, home, written in options.pop("signals", ()):
            with self._diagnostics.catching():
                signals[name] = (
                    self._types.read(home, written, is_serialized=True) if written else NONE
                )
        specs = to_limits(declared)
        limits = [
            Limit(spec, site_of("limits", spec.key), getattr(limit, "refresh", None))
            for limit, spec in zip(declared, specs, strict=True)
        ]
        common["site"] = nodes["name"].site_of()
        job = Job(
            **common,
            module=module,
            function=function,
            signals=signals,
            scope="job",
            spec=JobSpec(handler=f"{module.name}.{function.name}", limits=specs, **options),
            payload=None if payload is None or payload.type == NONE else payload.type,
            result=NONE if str(result.head) in _NEVER else result,
            permanent=permanent,
            limits=limits,
            docstring=ast.get_docstring(function) or "",
            is_payload_known=is_payload_known,
            site_of=site_of,
        )
        self.found.jobs.append(job)
        for limit in limits:
            with self._diagnostics.catching():
                self._follow_refresh(limit, decorator)

    def _follow_refresh(self, limit: Limit, decorator: ast.expr) -> None:
        """Read a floating limit's function, which has no decorator of its own to be found by."""
        symbol = limit.refresh
        if symbol is None or any(known.symbol == symbol for known in self.found.refreshers):
            return
        found = None if "." in symbol.name else self._resolver.own_binding(symbol)
        if not found or not found[1].definition or found[1].is_conditional or found[1].is_type_only:
            message = f"refresh must be a module-level function of this project, not {symbol}"
            help = "define a function that returns the limit, and name it here"
            raise Diagnostic(limit.site, "bad-option", message, help)
        self.read(found[0], found[1].definition, "refresh function", decorator)

    def _read_refresher(self, module: Module, function: Function) -> None:
        refresher = Refresher(**self._parameters.common_fields(module, function))
        unclaimed = dict(_REFRESH_ARGUMENTS)
        for parameter in refresher.parameters:
            parameter.source = unclaimed.pop(self._types.key(parameter.type), None)
        self.found.refreshers.append(refresher)
        returned = self._parameters.returned(module, function)
        if self._types.key(returned, with_labels=False) != "builtins.int":
            message = f"the {refresher} is annotated as returning {returned}"
            help = "return the new limit, and annotate it as int"
            raise Diagnostic(refresher.site, "bad-annotation", message, help)

    def _read_middleware(self, module: Module, function: Function, decorator: ast.expr) -> None:
        options, _ = self._options.read(module, decorator, "middleware")
        errors = self._diagnostics.count
        common, name = self._parameters.common_fields(module, function), function.name
        if not common["is_async"]:
            message, help = f"the middleware {name} is not async", "make it an `async def`"
            raise Diagnostic(common["site"], "bad-declaration", message, help)
        taken = [self._types.key(p.type, with_labels=False) for p in common["parameters"]]
        if "forj.Next" not in taken and self._diagnostics.count == errors:
            message = f"the middleware {name} takes no forj.Next, so no handler would run"
            help = "add the parameter `call_next: forj.Next`, and `return await call_next()`"
            raise Diagnostic(common["site"], "bad-declaration", message, help)
        returned = function.returns and self._types.read(module, function.returns).expanded
        self.found.middleware.append(Middleware(**common, **options, returns_none=returned == NONE))

    def _read_dispatch_hook(self, module: Module, function: Function) -> None:
        errors = self._diagnostics.count
        hook = DispatchHook(**self._parameters.common_fields(module, function))
        if hook.is_async:
            message = f"the {hook} is async, but blocking clients call it too"
            raise Diagnostic(hook.site, "bad-declaration", message, "make it a plain `def`")
        taken = [self._types.key(each.type, with_labels=False) for each in hook.parameters]
        is_by_position = not function.args.kwonlyargs
        if (
            taken != ["forj.Dispatching"] or not is_by_position
        ) and self._diagnostics.count == errors:
            message = f"the {hook} must take a forj.Dispatching, and nothing else"
            help = "write (job: forj.Dispatching); a process that dispatches has no providers"
            raise Diagnostic(hook.site, "bad-declaration", message, help)
        self.found.dispatch_hooks.append(hook)

    def _read_outcome_hook(self, module: Module, function: Function) -> None:
        errors = self._diagnostics.count
        hook = OutcomeHook(**self._parameters.common_fields(module, function), scope="job")
        for parameter in hook.parameters:
            if self._types.key(parameter.type, with_labels=False) == "forj.Outcome":
                parameter.source = "outcome"
        if not any(p.source for p in hook.parameters) and self._diagnostics.count == errors:
            message = f"the {hook} takes no forj.Outcome"
            help = "add the parameter `outcome: forj.Outcome`"
            raise Diagnostic(hook.site, "bad-declaration", message, help)
        self.found.outcome_hooks.append(hook)
