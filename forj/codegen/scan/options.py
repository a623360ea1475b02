"""Reads and checks the options in a decorator, such as `@forj.job("a:b", retries=3)`."""

import ast
import builtins
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeGuard

from forj.codegen.config.project import NAME, NAME_RULE, AppConfig
from forj.codegen.diagnostics import Diagnostic, Diagnostics, Site
from forj.codegen.resolve.constants import WrittenSignal, evaluate
from forj.codegen.resolve.decorators import presets_of
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.source.modules import Module
from forj.core.bounds import MAX_KEY_LENGTH
from forj.core.controls import to_limits
from forj.core.controls.floating import Floating
from forj.core.declarations import POLICY_READERS
from forj.core.errors import InvalidOption
from forj.core.manifest import attribute_of
from forj.core.quoting import quoted
from forj.core.text import nearest, suggest

_JOB_NAME = re.compile(r"[^\W\d_][\w-]*(?:[:.]\w[\w-]*)+")


class Written(NamedTuple):
    """An option's value in the source: in a decorator, or in a preset in any module."""

    module: Module
    node: ast.expr

    def site_of(self, text: str | None = None) -> Site:
        """Where a string within the value is; or else the value."""
        strings = (node for node in ast.walk(self.node) if isinstance(node, ast.Constant))
        return self.module.site(next((n for n in strings if text and n.value == text), self.node))


class _Refused(Exception):
    """An option's value is not allowed. Its arguments: a code, a message and a help line."""


class OptionReader:
    """Evaluates each option, and passes it to that option's own check."""

    def __init__(self, app: AppConfig, resolver: Resolver, diagnostics: Diagnostics) -> None:
        self._app = app
        self._resolver = resolver
        self._diagnostics = diagnostics
        self._readers: dict[str, dict[str, Callable[[Any], object]]] = {
            "job": {
                **POLICY_READERS,
                "name": _job_name,
                "queue": self._queue,
                "permanent": self._exception_types,
                "aliases": lambda names: tuple(map(_job_name, _sequence(names, "aliases"))),
                "limits": _limits,
                "signals": _signals,
            },
            "middleware": {"order": _order},
            "provider": {"scope": _scope},
        }

    def read(
        self, module: Module, decorator: ast.expr, kind: str
    ) -> tuple[dict[str, Any], dict[str, Written]]:
        """The values of the valid options, and where all that were given are written, by name."""
        values = {}
        written: dict[str, Written] = {}
        for home, preset in presets_of(self._resolver, module, decorator):
            written.update(self._arguments(home, preset.args[1:], preset.keywords, kind))
        if isinstance(decorator, ast.Call):
            written.update(self._arguments(module, decorator.args, decorator.keywords, kind))
        elif "name" in written:
            message = f"{ast.unparse(decorator)} is not called, so it would get the function"
            raise Diagnostic(module.site(decorator), "bad-declaration", message, "add brackets")
        for option, (home, node) in written.items():
            try:
                value = evaluate(self._resolver, home, node, lists_classes=option == "permanent")
                values[option] = self._readers[kind][option](value)
            except Diagnostic as diagnostic:
                self._diagnostics.add(diagnostic)
            except InvalidOption as error:
                help = "correct it, or leave it out for the default"
                self._diagnostics.add(Diagnostic(home.site(node), "bad-option", str(error), help))
            except _Refused as error:
                self._diagnostics.add(Diagnostic(home.site(node), *error.args))
        return values, written

    def _arguments(
        self, module: Module, arguments: list[ast.expr], keywords: list[ast.keyword], kind: str
    ) -> Iterator[tuple[str, Written]]:
        def report(node: ast.expr | ast.keyword, message: str, help: str) -> None:
            self._diagnostics.add(Diagnostic(module.site(node), "unknown-option", message, help))

        known = self._readers[kind]
        for index, node in enumerate(arguments):
            if index == 0 and kind == "job":
                yield "name", Written(module, node)
            else:
                report(node, "this option has no name", f"name it: {suggest('', known)}")
        for keyword in keywords:
            if keyword.arg is None:
                report(keyword, "options cannot be unpacked with **", "write each one out")
            elif keyword.arg in known:
                yield keyword.arg, Written(module, keyword.value)
            else:
                report(keyword, f'unknown option "{keyword.arg}"', suggest(keyword.arg, known))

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
        found = self._resolver.own_binding(symbol)
        definition = found[1].definition if found else None
        if definition:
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


def is_job_name(name: object) -> TypeGuard[str]:
    return (
        isinstance(name, str)
        and len(name) <= MAX_KEY_LENGTH
        and _JOB_NAME.fullmatch(name) is not None
        and attribute_of(name).isidentifier()
        and unicodedata.is_normalized("NFKC", name)  # as Python reads identifiers
    )


def _job_name(name: object) -> str:
    if is_job_name(name):
        return name
    help = 'join two or more words with ":" or ".", such as "emails:welcome"'
    raise _Refused("bad-job-name", f"{quoted(name)} is not a valid job name", help)


def _limits(value: Any) -> Any:
    """Check the limits, but return them as declared: `to_limits` drops their refresh functions."""
    to_limits(value)
    for limit in value:
        if isinstance(limit, Floating) and not isinstance(limit.refresh, Symbol):
            raise InvalidOption(f"refresh must be a function, not {quoted(limit.refresh)}")
    return value


def _signals(value: object) -> tuple[object, ...]:
    names = set()
    for signal in _sequence(value, "signals"):
        if not isinstance(signal, WrittenSignal):
            raise InvalidOption(f"signals must list forj.Signal values, not {quoted(signal)}")
        if signal.name in names:
            raise InvalidOption(f'signals has two that are named "{signal.name}"')
        names.add(signal.name)
    return _sequence(value, "signals")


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
        help = f"write {option}=(one,), with the comma"
        raise _Refused("bad-option", f"{option} must be a tuple", help)
    return value
