"""Reads the signature of a function, or of a class's constructor."""

import ast
import keyword
import re
from typing import Any

from forj.codegen.diagnostics import Diagnostic, Diagnostics
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.symbols import ClassIn, Resolver, Symbol
from forj.codegen.resolve.types import Type
from forj.codegen.scan.model import Parameter, WrittenParameter
from forj.codegen.source.modules import Module
from forj.codegen.source.syntax import Function, annotated_names, last_name
from forj.core.signatures import Definition, fingerprint

DATACLASSES = {"dataclasses.dataclass", "pydantic.dataclasses.dataclass"}
_ATTRS = {
    f"{module}.{name}"
    for module in ("attr", "attrs")
    for name in ("attrs", "dataclass", "define", "frozen", "mutable", "s")
}
MODELS = {"pydantic.BaseModel", "pydantic.main.BaseModel"}
_RECORDS = {*MODELS, "typing.NamedTuple"}
_FIELD_FUNCTIONS = {"field", "Field", "ib", "attrib"}


class ParameterReader:
    """Reads parameters and their types. One with an error is reported, and left out."""

    def __init__(self, resolver: Resolver, types: TypeReader, diagnostics: Diagnostics) -> None:
        self._resolver = resolver
        self._types = types
        self._diagnostics = diagnostics
        self._variables: tuple[str, ...] = ()

    def common_fields(
        self, module: Module, definition: Definition, variables: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        """The fields that every `Declaration` has."""
        return {
            "symbol": Symbol(module.name, definition.name),
            "site": module.site(definition),
            "signature": fingerprint(definition),
            "is_async": isinstance(definition, ast.AsyncFunctionDef),
            "parameters": self._read(module, definition, variables),
        }

    def returned(self, module: Module, function: Function, **how: Any) -> Type:
        """`how` is for `TypeReader.read`."""
        if function.returns is None:
            message = f"{function.name} has no return annotation"
            help = "annotate what it returns; a job with no result returns None"
            raise Diagnostic(module.site(function), "missing-annotation", message, help)
        return self._types.read(module, function.returns, **how)

    def _read(
        self, module: Module, definition: Definition, variables: tuple[str, ...]
    ) -> list[Parameter]:
        """`variables` are the type variables of a generic provider."""
        self._variables = variables
        if not isinstance(definition, ast.ClassDef):
            return self._of_function(module, definition, is_method=False)
        mro = self._resolver.mro(module, definition)
        is_record = any(str(b) in _RECORDS for each in mro for b in self._resolver.bases(*each))
        for index, (home, node) in enumerate(mro):
            for member in reversed(node.body):  # the last one, which follows any overloads
                if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                    return self._of_function(home, member, is_method=True)
            if self._makes_init(home, node):
                return self._of_fields([c for c in mro[index:] if self._field_maker(*c)])
        fields = self._of_fields(mro) if is_record else []
        return [field for field in fields if not field.name.startswith("_")]  # private to a model

    def _of_function(self, module: Module, function: Function, is_method: bool) -> list[Parameter]:
        arguments = function.args
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
        defaults += arguments.kw_defaults
        pairs = zip([*positional, *arguments.kwonlyargs], defaults, strict=True)
        parameters = []
        # Past a parameter that is left out, a caller's positions would not be the handler's.
        is_shifted = False
        for argument, default in list(pairs)[1 if is_method else 0 :]:
            with self._diagnostics.catching():
                site = module.site(argument.annotation or argument)
                # In a class, Python renames `__name`, so it can only go by position.
                is_mangled = is_method and re.fullmatch("__.*(?<!__)", argument.arg)
                is_positional = argument in arguments.posonlyargs or bool(is_mangled)
                if argument.annotation is not None:
                    is_serialized = argument.arg == "payload" and not is_method
                    type = self._types.read(
                        module,
                        argument.annotation,
                        is_serialized=is_serialized,
                        variables=self._variables,
                    )
                    is_keyword_only = is_shifted or argument in arguments.kwonlyargs
                    parameter = Parameter(
                        argument.arg, type, site, default is not None, is_positional
                    )
                    parameter.written = WrittenParameter(
                        module, argument.annotation, default, is_keyword_only
                    )
                    parameters.append(parameter)
                elif default is None or is_positional or argument.arg == "payload":
                    message = f"the parameter {argument.arg} of {function.name} has no annotation"
                    help = "annotate it: forj knows what to pass by its type"
                    raise Diagnostic(site, "missing-annotation", message, help)
                else:
                    is_shifted = True
        return parameters

    def _of_fields(self, mro: list[ClassIn]) -> list[Parameter]:
        """The parameters of a generated `__init__`, as of a dataclass or a model."""
        fields: dict[str, Parameter] = {}
        for module, node in reversed(mro):
            is_attrs = not _ATTRS.isdisjoint(self._field_maker(module, node))
            for name, member in annotated_names(node):
                if is_attrs:  # whose __init__ takes a private attribute without its underscore
                    name = name.lstrip("_")
                with self._diagnostics.catching():
                    fields.pop(name, None)
                    if field := self._field(module, member, name):
                        fields[name] = field
        return list(fields.values())

    def _field(self, module: Module, member: ast.AnnAssign, name: str) -> Parameter | None:
        has_default = member.value is not None
        call = member.value
        if isinstance(call, ast.Call) and last_name(call.func) in _FIELD_FUNCTIONS:
            if _switches_off_init(call):
                return None
            options = {option.arg: option.value for option in call.keywords}
            has_default = bool(options.keys() & {"default", "default_factory", "factory"})
            has_default |= any(ast.unparse(argument) != "..." for argument in call.args)
            alias = options.get("alias")
            if isinstance(alias, ast.Constant):
                name = str(alias.value)
            if not name.isidentifier() or keyword.iskeyword(name):
                message = f"the alias {name!r} cannot be an argument's name"
                help = "provide this class from a function"
                raise Diagnostic(module.site(call), "bad-declaration", message, help)
        type = self._types.read(module, member.annotation, variables=self._variables)
        wrapper = type.head.name if isinstance(type.head, Symbol) else None
        if wrapper in ("ClassVar", "KW_ONLY"):
            return None
        if wrapper in ("InitVar", "Final") and type.arguments:
            type = type.arguments[0]
        return Parameter(name, type, module.site(member.annotation), has_default)

    def _field_maker(self, module: Module, node: ast.ClassDef) -> dict[str, ast.expr]:
        """The decorator, by its full name, that turns a class's annotations into fields."""
        named = self._resolver.decorators(module, node)
        return {name: named[name] for name in named.keys() & (DATACLASSES | _ATTRS)}

    def _makes_init(self, module: Module, node: ast.ClassDef) -> bool:
        return not all(map(_switches_off_init, self._field_maker(module, node).values()))


def _switches_off_init(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and "init=False" in map(ast.unparse, node.keywords)
