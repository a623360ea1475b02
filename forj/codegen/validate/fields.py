"""Lists the fields of a payload's type, so that a key that names a missing one is caught early.

Where the source does not show them all, as with a library's base class, any name is let through.
"""

import ast
import re
from contextlib import suppress
from typing import NamedTuple

from forj.codegen.diagnostics import Diagnostic
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.symbols import ClassIn, Resolver, Symbol
from forj.codegen.resolve.types import Type
from forj.codegen.scan.parameters import DATACLASSES, MODELS
from forj.codegen.source.modules import Module
from forj.codegen.source.syntax import annotated_names, blocks_of
from forj.core.controls.templates import FieldPath
from forj.core.signatures import Definition

_FIELDLESS = {"bool", "bytes", "float", "frozenset", "int", "list", "set", "str", "tuple"}
_TYPED_DICTS = {"typing.TypedDict", "typing_extensions.TypedDict"}
_ADD_NO_FIELDS = {"abc.ABC", "builtins.object", "typing.Generic", *MODELS, *_TYPED_DICTS}
_QUALIFIERS = ("Final", "NotRequired", "ReadOnly", "Required")
_NOT_A_FIELD = re.compile(r"['\"]?(\w+\.)?(ClassVar|InitVar|KW_ONLY)\b")
_MAY_ALLOW_EXTRAS = re.compile(r"\bextra(_items)?\W+(?!forbid|ignore)\w|\*\*")
_MAY_CONVERT = re.compile(r"alias|validator|__get_pydantic|model_config = \w+$", re.MULTILINE)
_PLAIN = re.compile(r"(bool|float|int|str|dict|list|set|tuple)(\[[\w, .]*\])?( \| None)?")

_Fields = dict[str, Type | None]  # None where a field's own type cannot be followed


class Missing(NamedTuple):
    """A field `name` that `owner` lacks, and the fields that it has."""

    owner: Type
    name: str
    known: list[str]


class Expected(NamedTuple):
    """What a field surely asks of data that is written for it."""

    type: Type | None
    is_required: bool


class Fields:
    """Reads the fields of models, dataclasses and typed dicts."""

    def __init__(self, resolver: Resolver, types: TypeReader) -> None:
        self._resolver = resolver
        self._types = types

    def first_missing(self, type: Type, path: FieldPath) -> Missing | None:
        """The first part of a path such as `user.id` that some member of the type surely lacks."""
        name, rest = path[0], path[1:]
        for member in type.members:
            fields = self._of(member.expanded)
            if fields is None:
                continue
            if name not in fields:
                return Missing(member, name, list(fields))
            inner = fields[name]
            missing = self.first_missing(inner, rest) if inner and rest else None
            if missing:
                return missing
        return None

    def expected(self, type: Type) -> dict[str, Expected] | None:
        """The keys of data for this type; or None if its class may read data in its own way."""
        fields = self._of(type)
        found = self._class(type.head) if fields and isinstance(type.head, Symbol) else None
        if not fields or not found:
            return None
        classes = [node for _, node in reversed(self._resolver.mro(*found))]
        if any(_MAY_CONVERT.search(ast.unparse(node)) for node in classes):
            return None
        is_partial = any(keyword.arg == "total" for node in classes for keyword in node.keywords)
        members = {name: member for node in classes for name, member in annotated_names(node)}
        expected = {}
        for name, field_type in fields.items():
            member = members[name]
            # Annotated may hide a default or a validator, and so may an alias of it.
            is_plain = _PLAIN.fullmatch(ast.unparse(member.annotation)) is not None
            is_required = is_plain and member.value is None and not is_partial
            is_class = field_type is not None and field_type.expansion is None
            is_sure = is_plain or (is_class and isinstance(member.annotation, ast.Name))
            expected[name] = Expected(field_type if is_sure else None, is_required)
        return expected

    def _of(self, type: Type) -> _Fields | None:
        """All the fields of a type, or None if they cannot be known."""
        if not isinstance(type.head, Symbol):
            return None
        if type.head.module == "builtins":
            return {} if type.head.name in _FIELDLESS else None
        found = self._class(type.head)
        if found is None:
            return None
        mro = self._resolver.mro(*found)
        outside: set[str] = set()  # the base classes that come from libraries
        for module, node in mro:
            bases = self._resolver.bases(module, node)
            if len(bases) < len(node.bases) or _may_have_more(node):
                return None
            outside |= {str(base) for base in bases if self._class(base) is None}
        if not outside <= _ADD_NO_FIELDS:
            return None
        is_model = not outside.isdisjoint(MODELS)
        if not is_model and outside.isdisjoint(_TYPED_DICTS):
            mro = [each for each in mro if self._is_dataclass(*each)]
        fields = {name: t for each in reversed(mro) for name, t in self._own(*each).items()}
        if is_model:
            return {n: t for n, t in fields.items() if n[0] != "_" and n != "model_config"}
        return fields if mro else None

    def _class(self, symbol: Symbol) -> ClassIn | None:
        found = self._resolver.own_binding(symbol)
        is_certain = found and found[0].is_certain(symbol.last)
        return self._resolver.class_of(symbol) if is_certain else None

    def _is_dataclass(self, module: Module, node: ast.ClassDef) -> bool:
        return not DATACLASSES.isdisjoint(self._resolver.decorators(module, node))

    def _own(self, module: Module, node: ast.ClassDef) -> _Fields:
        """The fields that a class declares itself, without those that it inherits."""
        fields: _Fields = {}
        nested = {member.name for member in node.body if isinstance(member, ast.ClassDef)}
        for name, member in annotated_names(node):
            text = ast.unparse(member.annotation)
            if not _NOT_A_FIELD.match(text):
                names_nested_class = not nested.isdisjoint(re.findall(r"\w+", text))
                fields[name] = None if names_nested_class else self._type(module, member)
        return fields

    def _type(self, module: Module, member: ast.AnnAssign) -> Type | None:
        with suppress(Diagnostic):  # such as a type variable
            type = self._types.read(module, member.annotation)
            while isinstance(type.head, Symbol) and type.head.name in _QUALIFIERS:
                if not type.arguments:
                    return None
                type = type.arguments[0]
            return type
        return None


def _may_have_more(node: ast.ClassDef) -> bool:
    """Whether a class has conditional fields, or a configuration that may allow extra ones."""
    settings: list[ast.AST] = [*node.keywords, *node.decorator_list]
    for member in node.body:
        match member:
            case ast.ClassDef("Config"):
                settings.append(member)
            case ast.Assign([ast.Name("model_config")], value) | ast.AnnAssign(
                ast.Name("model_config"), _, ast.expr() as value
            ):
                if not re.match(r"\{|(\w+\.)?(ConfigDict|dict)\(", ast.unparse(value)):
                    return True
                settings.append(value)
            case _ if not isinstance(member, Definition) and blocks_of(member):
                return True
    return any(_MAY_ALLOW_EXTRAS.search(ast.unparse(setting)) for setting in settings)
