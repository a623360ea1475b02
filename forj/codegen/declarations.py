"""Reads one decorated definition into a declaration."""

import ast
import builtins
import inspect
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from forj.codegen.annotations import NONE, Type, Types
from forj.codegen.constants import evaluate
from forj.codegen.controls import payload_mismatches
from forj.codegen.diagnostics import Diagnostic, Diagnostics, Site
from forj.codegen.fields import Fields
from forj.codegen.model import (
    Declarations,
    Given,
    Job,
    Limit,
    Middleware,
    Provider,
    Refresher,
    Service,
)
from forj.codegen.modules import Module
from forj.codegen.parameters import Function, ParameterReader
from forj.codegen.project import NAME, NAME_RULE, AppConfig
from forj.codegen.symbols import Resolver, Symbol
from forj.core.bounds import MAX_KEY_LENGTH
from forj.core.declarations import POLICY_READERS
from forj.core.errors import InvalidOption
from forj.core.limits import Floating, to_limits
from forj.core.manifest import JobSpec, attribute_of
from forj.core.quoting import quoted
from forj.core.signatures import Definition, fingerprint
from forj.core.text import nearest, suggest

_JOB_NAME = re.compile(r"[^\W\d_][\w-]*(?:[:.]\w[\w-]*)+")
_YIELDING = {
    False: ("collections.abc.Iterator", "collections.abc.Generator"),
    True: ("collections.abc.AsyncIterator", "collections.abc.AsyncGenerator"),
}
_MANAGERS = {
    "contextlib.AbstractContextManager": False,
    "contextlib.AbstractAsyncContextManager": True,
}
_MANAGER_DECORATORS = {"contextlib.contextmanager", "contextlib.asynccontextmanager"}
_REFRESH_ARGUMENTS: dict[str, Given] = {"builtins.str": "key", "builtins.int": "current"}
_NEVER = {
    f"{module}.{name}"
    for module in ("typing", "typing_extensions")
    for name in ("Never", "NoReturn")
}


class _Refused(Exception):
    """An option's value is not allowed. Its arguments: a code, a message and a help line."""


class DeclarationReader:
    def __init__(self, app: AppConfig, resolver: Resolver, diagnostics: Diagnostics) -> None:
        self.found = Declarations()
        self._app = app
        self._resolver = resolver
        self._types = Types(resolver)
        self._diagnostics = diagnostics
        self._parameters = ParameterReader(resolver, self._types, diagnostics)
        self._fields = Fields(resolver, self._types)

    def read(self, module: Module, definition: Definition, kind: str, decorator: ast.expr) -> None:
        site, name = module.site(definition), definition.name
        # By the text, since an older Python's tree has lost the type parameters.
        if re.match(r"[\w\s]+\[", module.lines[definition.lineno - 1]):
            message = f"the {kind} {name} is generic, so forj cannot tell its types"
            help = "declare a function with concrete types that calls it"
            raise Diagnostic(site, "bad-declaration", message, help=help)
        try:
            self._read(module, definition, kind, decorator)
        except RecursionError:
            message = f"the options or annotations of {name} are nested too deeply"
            raise Diagnostic(site, "bad-declaration", message, help="simplify them") from None

    def _read(self, module: Module, definition: Definition, kind: str, decorator: ast.expr) -> None:
        if kind == "provider":
            errors = self._diagnostics.count
            provider = self._provider(module, definition, decorator)
            if self._diagnostics.count == errors:
                self.found.providers.append(provider)
            else:  # what is known of it, such as its scope, may mislead
                self.found.may_lack_providers = True
            return
        if isinstance(definition, ast.ClassDef) or _yields(module, definition):
            shape = "a class" if isinstance(definition, ast.ClassDef) else "a generator"
            message = f"the {kind} {definition.name} is {shape}, so calling it would do no work"
            help = "use a plain `def` or `async def`"
            raise Diagnostic(module.site(definition), "bad-declaration", message, help=help)
        if kind == "job":
            self._read_job(module, definition, decorator)
        elif kind == "middleware":
            self._read_middleware(module, definition, decorator)
        elif kind == "refresh function":
            self._read_refresher(module, definition)
        elif isinstance(definition, ast.AsyncFunctionDef) and not isinstance(decorator, ast.Call):
            self.found.services.append(Service(**self._common(module, definition)))
        else:
            help = "write @forj.service, with no arguments, above an `async def`"
            message = f"{definition.name} cannot be a service"
            raise Diagnostic(module.site(decorator), "bad-declaration", message, help=help)

    def _common(self, module: Module, definition: Definition) -> dict[str, Any]:
        return {
            "symbol": Symbol(module.name, definition.name),
            "site": module.site(definition),
            "signature": fingerprint(definition),
            "is_async": isinstance(definition, ast.AsyncFunctionDef),
            "parameters": self._parameters.read(module, definition),
        }

    def _read_job(self, module: Module, function: Function, decorator: ast.expr) -> None:
        readers: dict[str, Callable[[Any], object]] = {
            **POLICY_READERS,
            "name": _job_name,
            "queue": self._queue,
            "permanent": self._exception_types,
            "aliases": lambda names: tuple(map(_job_name, _sequence(names, "aliases"))),
            "limits": _limits,
        }
        options, nodes = self._options(module, decorator, readers, positional="name")
        errors = self._diagnostics.count
        common = self._common(module, function)
        is_payload_known = self._diagnostics.count == errors
        result = NONE
        with self._diagnostics.catching():
            result = self._returned(module, function, is_carried=True)
        if "name" not in nodes:
            help = 'write @forj.job("emails:welcome")'
            message = f"the job {function.name} has no name"
            raise Diagnostic(module.site(decorator), "bad-job-name", message, help=help)
        if "name" not in options:
            return
        payload = next((p for p in common["parameters"] if p.name == "payload"), None)
        if payload is not None:
            payload.source = "payload"

        def site_of(option: str, text: str) -> Site:
            written = (n for n in ast.walk(nodes[option]) if isinstance(n, ast.Constant))
            return module.site(next((n for n in written if n.value == text), nodes[option]))

        permanent, declared = options.pop("permanent", ()), options.pop("limits", ())
        specs = to_limits(declared)
        limits = [
            Limit(spec, site_of("limits", spec.key), getattr(limit, "refresh", None))
            for limit, spec in zip(declared, specs, strict=True)
        ]
        common["site"] = module.site(nodes["name"])
        job = Job(
            **common,
            spec=JobSpec(handler=f"{module.name}.{function.name}", limits=specs, **options),
            payload=None if payload is None or payload.type == NONE else payload.type,
            result=NONE if str(result.head) in _NEVER else result,
            permanent=permanent,
            limits=limits,
            docstring=inspect.cleandoc(ast.get_docstring(function, clean=False) or ""),
        )
        self.found.jobs.append(job)
        for limit in limits:
            with self._diagnostics.catching():
                self._follow_refresh(limit, decorator)
        if is_payload_known:
            for diagnostic in payload_mismatches(job, self._fields, site_of):
                self._diagnostics.add(diagnostic)

    def _follow_refresh(self, limit: Limit, decorator: ast.expr) -> None:
        symbol = limit.refresh
        if symbol is None or any(known.symbol == symbol for known in self.found.refreshers):
            return
        is_reachable = self._resolver.is_own(symbol.module) and "." not in symbol.name
        found = self._resolver.binding(symbol) if is_reachable else None
        if not found or not found[1].definition or found[1].is_conditional or found[1].is_type_only:
            message = f"refresh must be a module-level function of this project, not {symbol}"
            help = "define a function that returns the limit, and name it here"
            raise Diagnostic(limit.site, "bad-option", message, help=help)
        self.read(found[0], found[1].definition, "refresh function", decorator)

    def _read_refresher(self, module: Module, function: Function) -> None:
        refresher = Refresher(**self._common(module, function))
        unclaimed = dict(_REFRESH_ARGUMENTS)
        for parameter in refresher.parameters:
            parameter.source = unclaimed.pop(self._types.key(parameter.type), None)
        self.found.refreshers.append(refresher)
        returned = self._returned(module, function)
        if self._types.key(returned, with_labels=False) != "builtins.int":
            message = f"the {refresher} is annotated as returning {returned}"
            help = "return the new limit, and annotate it as int"
            raise Diagnostic(refresher.site, "bad-annotation", message, help=help)

    def _read_middleware(self, module: Module, function: Function, decorator: ast.expr) -> None:
        options, _ = self._options(module, decorator, {"order": _order})
        errors = self._diagnostics.count
        common, name = self._common(module, function), function.name
        if not common["is_async"]:
            message, help = f"the middleware {name} is not async", "make it an `async def`"
            raise Diagnostic(common["site"], "bad-declaration", message, help=help)
        taken = [self._types.key(p.type, with_labels=False) for p in common["parameters"]]
        if "forj.Next" not in taken and self._diagnostics.count == errors:
            message = f"the middleware {name} takes no forj.Next, so no handler would run"
            help = "add the parameter `call_next: forj.Next`, and `return await call_next()`"
            raise Diagnostic(common["site"], "bad-declaration", message, help=help)
        returned = function.returns and self._types.read(module, function.returns).expanded
        self.found.middleware.append(
            Middleware(**common, order=options.get("order", 0), returns_none=returned == NONE)
        )

    def _provider(self, module: Module, definition: Definition, decorator: ast.expr) -> Provider:
        options, _ = self._options(module, decorator, {"scope": _scope})
        common = self._common(module, definition) | {"scope": options.get("scope", "app")}
        if isinstance(definition, ast.ClassDef):
            return Provider(
                **common, provides=Type(common["symbol"]), style="value", is_awaited=False
            )

        returned, is_async = self._returned(module, definition), common["is_async"]
        outer = returned.expanded
        if _yields(module, definition):
            if str(outer.head) not in _YIELDING[is_async] or not outer.arguments:
                wanted = "AsyncIterator" if is_async else "Iterator"
                message = f"{definition.name} yields, but is annotated as returning {returned}"
                help = f"annotate it as {wanted}[T], where T is what it yields"
                raise Diagnostic(common["site"], "bad-annotation", message, help=help)
            located = (self._resolver.locate(module, other) for other in definition.decorator_list)
            is_manager = any(str(symbol) in _MANAGER_DECORATORS for symbol in located)
            style: Any = "context" if is_manager else "generator"
            return Provider(**common, provides=_content(outer), style=style, is_awaited=False)
        if str(outer.head) in _MANAGERS and outer.arguments:
            common["is_async"] = _MANAGERS[str(outer.head)]
            return Provider(
                **common, provides=_content(outer), style="context", is_awaited=is_async
            )
        if outer == NONE:
            message = f"the provider {definition.name} provides nothing, so it would never run"
            help = "return what handlers need, and annotate its type"
            raise Diagnostic(common["site"], "bad-annotation", message, help=help)
        return Provider(**common, provides=returned, style="value", is_awaited=is_async)

    def _returned(self, module: Module, function: Function, *, is_carried: bool = False) -> Type:
        if function.returns is None:
            message = f"{function.name} has no return annotation"
            help = "annotate what it returns; a job with no result returns None"
            raise Diagnostic(module.site(function), "missing-annotation", message, help=help)
        return self._types.read(module, function.returns, is_carried=is_carried)

    def _options(
        self,
        module: Module,
        decorator: ast.expr,
        readers: dict[str, Callable[[Any], object]],
        positional: str | None = None,
    ) -> tuple[dict[str, Any], dict[str, ast.expr]]:
        """The values that could be read, and the nodes of all that were given."""
        values, nodes = {}, dict(self._arguments(module, decorator, readers, positional))
        for option, node in nodes.items():
            with self._diagnostics.catching():
                try:
                    lists_classes = option == "permanent"
                    value = evaluate(self._resolver, module, node, lists_classes=lists_classes)
                    values[option] = readers[option](value)
                except InvalidOption as error:
                    help = "correct it, or leave it out for the default"
                    raise Diagnostic(
                        module.site(node), "bad-option", str(error), help=help
                    ) from None
                except _Refused as error:
                    code, message, help = error.args
                    raise Diagnostic(module.site(node), code, message, help=help) from None
        return values, nodes

    def _arguments(
        self, module: Module, decorator: ast.expr, known: dict[str, Any], positional: str | None
    ) -> Iterator[tuple[str, ast.expr]]:
        if not isinstance(decorator, ast.Call):
            return
        for index, node in enumerate(decorator.args):
            if index == 0 and positional:
                yield positional, node
            else:
                message, help = "this option has no name", f"name it: {suggest('', known)}"
                self._diagnostics.add(
                    Diagnostic(module.site(node), "unknown-option", message, help=help)
                )
        for keyword in decorator.keywords:
            if keyword.arg in known:
                yield keyword.arg, keyword.value
                continue
            message, help = "options cannot be unpacked with **", "write each one out"
            if keyword.arg is not None:
                message, help = f'unknown option "{keyword.arg}"', suggest(keyword.arg, known)
            self._diagnostics.add(
                Diagnostic(module.site(keyword), "unknown-option", message, help=help)
            )

    def _exception_types(self, value: object) -> tuple[object, ...]:
        types = _sequence(value, "permanent")
        for item in types:
            if not isinstance(item, Symbol) or not self._may_be_exception(item):
                raise InvalidOption(f"permanent must list exception classes, not {quoted(item)}")
        return types

    def _may_be_exception(self, symbol: Symbol) -> bool:
        if symbol.module == "builtins":
            value = vars(builtins).get(symbol.name)
            return isinstance(value, type) and issubclass(value, BaseException)
        found = self._resolver.is_own(symbol.module) and self._resolver.binding(symbol)
        if found and (definition := found[1].definition):
            return isinstance(definition, ast.ClassDef) and bool(definition.bases)
        return bool(symbol.name)

    def _queue(self, name: object) -> str:
        if not isinstance(name, str):
            raise InvalidOption(f"queue must be text, not {name}")
        known = [queue.name for queue in self._app.queues]
        if name not in known:
            help = f"add [{self._app.table}.queues.{name}] to pyproject.toml"
            if not NAME.fullmatch(name):
                help = f"rename it: {NAME_RULE}"
            if match := nearest(name, known):
                help = f'did you mean "{match}"? If not, {help}'
            raise _Refused("unknown-queue", f'unknown queue "{name}"', help)
        return name


def _content(wrapper: Type) -> Type:
    """What an iterator or a context manager gives. A label around it can only mean that."""
    return wrapper.arguments[0].labelled(wrapper.labels)


def _job_name(name: object) -> str:
    if (
        isinstance(name, str)
        and len(name) <= MAX_KEY_LENGTH
        and _JOB_NAME.fullmatch(name)
        and attribute_of(name).isidentifier()
        and unicodedata.is_normalized("NFKC", name)  # as Python reads identifiers
    ):
        return name
    help = 'join two or more words with ":" or ".", such as "emails:welcome"'
    raise _Refused("bad-job-name", f"{quoted(name)} is not a valid job name", help)


def _limits(value: Any) -> Any:
    """As they were declared, since a manifest's lack their refresh functions."""
    to_limits(value)
    for limit in value:
        if isinstance(limit, Floating) and not isinstance(limit.refresh, Symbol):
            raise InvalidOption(f"refresh must be a function, not {quoted(limit.refresh)}")
    return value


def _order(order: object) -> int:
    if type(order) is not int:
        raise InvalidOption(f"order must be a whole number, not {quoted(order)}")
    return order


def _scope(scope: object) -> object:
    if scope not in ("app", "job"):
        raise InvalidOption(f'scope must be "app" or "job", not {quoted(scope)}')
    return scope


def _sequence(value: object, option: str) -> tuple[object, ...]:
    if not isinstance(value, tuple):
        raise _Refused(
            "bad-option", f"{option} must be a tuple", f"write {option}=(one,), with the comma"
        )
    return value


def _yields(module: Module, function: Function) -> bool:
    if not any("yield" in line for line in module.lines[function.lineno - 1 : function.end_lineno]):
        return False
    pending: list[ast.AST] = list(function.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(node, Definition | ast.Lambda):
            pending += ast.iter_child_nodes(node)
    return False
