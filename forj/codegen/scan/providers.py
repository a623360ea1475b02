"""Reads a `@forj.provider`: what it provides, and how it hands that over."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from forj.codegen.config.project import top_level
from forj.codegen.diagnostics import Diagnostic
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.resolve.types import ANY, NONE, Type
from forj.codegen.scan.model import Provider
from forj.codegen.scan.parameters import ParameterReader
from forj.codegen.source.modules import Module
from forj.codegen.source.syntax import Function, last_name, yields
from forj.core.signatures import Definition

# How a generator may be annotated, by whether it is async.
_YIELDING = {
    False: ("collections.abc.Iterator", "collections.abc.Generator"),
    True: ("collections.abc.AsyncIterator", "collections.abc.AsyncGenerator"),
}
# Whether each kind of context manager is async.
_MANAGERS = {
    "contextlib.AbstractContextManager": False,
    "contextlib.AbstractAsyncContextManager": True,
}
_MANAGER_DECORATORS = {"contextlib.contextmanager", "contextlib.asynccontextmanager"}
# A base class from one of these says what a class is made of, and not what it is for.
_BUILDING_BLOCKS = {
    "abc",
    "builtins",
    "collections",
    "enum",
    "pydantic",
    "pydantic_settings",
    "typing",
    "typing_extensions",
}


class ProviderReader:
    def __init__(self, resolver: Resolver, types: TypeReader, parameters: ParameterReader) -> None:
        self._resolver = resolver
        self._types = types
        self._parameters = parameters

    def read(self, module: Module, definition: Definition, options: dict[str, Any]) -> Provider:
        variables = self._variables(module, definition)
        fields = self._parameters.common_fields(module, definition, variables)
        fields |= {**options, "variables": variables}
        if isinstance(definition, ast.ClassDef):
            provides = Type(fields["symbol"], tuple(map(Type, variables)))
            bases = tuple(dict.fromkeys(self._bases(module, definition, ())))
            return Provider(**fields, provides=provides, bases=bases)
        provider = self._of_function(module, definition, fields)
        if provider.provides.expanded.head in variables:
            message = f"the provider {definition.name} returns any type at all"
            help = "return a generic class, such as Repo[T]"
            raise Diagnostic(provider.site, "bad-annotation", message, help)
        return provider

    def _of_function(self, module: Module, function: Function, fields: dict[str, Any]) -> Provider:
        returned = self._parameters.returned(module, function, variables=fields["variables"])
        outer, is_async = returned.expanded, fields["is_async"]
        if yields(function):
            if str(outer.head) not in _YIELDING[is_async] or not outer.arguments:
                wanted = "AsyncIterator" if is_async else "Iterator"
                message = f"{function.name} yields, but is annotated as returning {returned}"
                help = f"annotate it as {wanted}[T], where T is what it yields"
                raise Diagnostic(fields["site"], "bad-annotation", message, help)
            is_manager = self._resolver.decorators(module, function).keys() & _MANAGER_DECORATORS
            style: Any = "context" if is_manager else "generator"
            return Provider(**fields, provides=_content(outer), style=style)
        if str(outer.head) in _MANAGERS and outer.arguments:
            fields["is_async"] = _MANAGERS[str(outer.head)]
            return Provider(
                **fields, provides=_content(outer), style="context", is_awaited=is_async
            )
        if outer == NONE:
            message = f"the provider {function.name} provides nothing, so it would never run"
            help = "return what handlers need, and annotate its type"
            raise Diagnostic(fields["site"], "bad-annotation", message, help)
        return Provider(**fields, provides=returned, is_awaited=is_async)

    def _variables(self, module: Module, definition: Definition) -> tuple[str, ...]:
        """The type variables of a class, or of what a function returns."""
        if declared := type_parameters(module, definition):
            return declared
        if isinstance(definition, ast.ClassDef):
            generic = [base for base in definition.bases if isinstance(base, ast.Subscript)]
            listing = [base for base in generic if last_name(base.value) in ("Generic", "Protocol")]
            nodes: list[ast.expr] = [base.slice for base in listing or generic]
        else:
            nodes = [definition.returns] if definition.returns else []
        names = (name for node in nodes for name in self._types.type_variables(module, node))
        return tuple(dict.fromkeys(names))

    def _bases(
        self, module: Module, node: ast.ClassDef, below: tuple[ast.ClassDef, ...]
    ) -> Iterator[Type]:
        """The ancestors that the project's classes declare, in terms of this one's variables."""
        variables = self._variables(module, node)
        for written in node.bases:
            with suppress(Diagnostic):  # such as a base that a function makes
                base = self._types.read(module, written, variables=variables).expanded
                if (
                    not isinstance(base.head, Symbol)
                    or top_level(base.head.module) in _BUILDING_BLOCKS
                ):
                    continue
                yield base
                is_own = self._resolver.is_own(base.head.module)
                parent = self._resolver.class_of(base.head) if is_own else None
                if parent and parent[1] not in below:
                    names = self._variables(*parent)
                    values = dict.fromkeys(names, ANY) | dict(
                        zip(names, base.arguments, strict=False)
                    )
                    for further in self._bases(*parent, (*below, node)):
                        yield further.substituted(values)


def type_parameters(module: Module, definition: Definition) -> tuple[str, ...]:
    """The `T` of `def make[T]()`, from the text: on Python 3.11 it was removed before parsing."""
    if not re.match(r"[\w\s]+\[", module.lines[definition.lineno - 1]):
        return ()
    text = "\n".join(module.lines[definition.lineno - 1 : definition.end_lineno])
    names, depth = [], 0
    for mark, name in re.findall(r"([][(),])[\s*]*(\w*)", re.sub("#.*", "", text)):
        depth += (mark in "[(") - (mark in "])")
        if depth == 0:
            break
        if depth == 1 and mark in "[," and name:
            names.append(name)
    return tuple(names)


def _content(wrapper: Type) -> Type:
    """The `T` of `Iterator[T]` or of a context manager. Labels on the wrapper move to it."""
    return wrapper.arguments[0].labelled(wrapper.labels)
