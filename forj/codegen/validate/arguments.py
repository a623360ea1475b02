"""Tells a job's arguments from its dependencies: an argument is data that nothing provides."""

import ast
from collections.abc import Iterator
from contextlib import suppress

from forj.codegen.config.project import top_level
from forj.codegen.diagnostics import Diagnostic
from forj.codegen.literals import literal
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.constants import evaluate
from forj.codegen.resolve.symbols import ClassIn, Resolver, Symbol
from forj.codegen.resolve.types import NONE, UNION, Expression, Type, union
from forj.codegen.scan.model import Argument, Job, WrittenParameter
from forj.codegen.scan.parameters import DATACLASSES
from forj.codegen.source.syntax import annotated_names, last_name

# The types that are data if their type arguments are, by the module that has them.
_DATA = {
    "builtins": "bool bytes complex dict float frozenset int list object set str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "collections.abc": (
        "Collection Iterable Mapping MutableMapping MutableSequence MutableSet Sequence Set"
    ),
    "datetime": "date datetime time timedelta",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "pathlib": "Path PosixPath PurePath PurePosixPath",
    "re": "Pattern",
    "typing": "AbstractSet Any Counter Final LiteralString NamedTuple OrderedDict TypedDict",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
}
_DATA_LIBRARIES = {"enum", "ipaddress", "pydantic", "pydantic_core", "pydantic_extra_types"}
# The annotations, among those above, under which a default of each type arrives unchanged.
_HOLDERS: dict[type, str] = {
    bool: "bool",
    int: "int float",
    float: "float",
    str: "str LiteralString",
    list: "list Collection MutableSequence Sequence",
    dict: "dict Mapping MutableMapping",
    tuple: "tuple",
}
_NOT_FIELDS = ("ClassVar", "KW_ONLY")


class Arguments:
    def __init__(self, resolver: Resolver, types: TypeReader) -> None:
        self._resolver = resolver
        self._types = types
        self._pending: set[Symbol] = set()  # the classes being looked into, which may be recursive

    def take(self, job: Job) -> Iterator[Diagnostic]:
        """Fill in `job.arguments`. Call it once each provided parameter has its source."""
        if any(parameter.source == "payload" for parameter in job.parameters):
            return
        for parameter in job.parameters:
            written, members = parameter.written, list(parameter.type.members)
            asks_for_a_provider = any(member.expanded.labels for member in members)
            if parameter.source or not written or asks_for_a_provider:
                continue
            if not self.is_data(parameter.type):
                continue
            if parameter.is_positional and parameter.has_default:
                continue  # it can never be named, and so keeps its default
            parameter.source = "argument"
            if parameter.is_positional:
                message = f"the argument {parameter.name} is positional-only"
                help = "put it after the /, since arguments are stored and passed by name"
                yield Diagnostic(parameter.site, "bad-declaration", message, help)
            type = self._types.read(written.module, written.annotation, is_serialized=True)
            match written.default:
                case ast.Constant(None) if NONE not in members and not _takes_anything(members):
                    type = union([type, NONE])  # as older code means by `note: str = None`
                case ast.Call(maker) if _is_marker(self._resolver.locate(written.module, maker)):
                    message = f"{parameter.name} would get {ast.unparse(maker)}(...) as its value"
                    help = "write Annotated[int, Field(gt=0)] = 5; for a dependency, add a provider"
                    yield Diagnostic(parameter.site, "bad-declaration", message, help)
            default = self._default(written, members)
            has_default = parameter.has_default
            job.arguments.append(
                Argument(parameter.name, type, written.is_keyword_only, has_default, default)
            )

    def _default(self, written: WrittenParameter, members: list[Type]) -> Expression | None:
        """The default, if a client can write it without importing the handler's module."""
        module, _, node, _ = written
        if node is None:
            return None
        symbol = self._resolver.locate(module, node)
        if symbol and self._is_enum_member(symbol):
            return (symbol,)
        text = ast.unparse(node)
        if text == "None":
            return (text,)
        if text in ("[]", "{}", "()"):
            return (text,) if self._holds(members, ast.literal_eval(text)) else None
        with suppress(Diagnostic):
            value = evaluate(self._resolver, module, node)
            if value is None and NONE in members:
                return ("None",)
            if type(value) in (bool, int, str) and self._holds(members, value):
                return (literal(value),)
            if type(value) is float and abs(value) < 1e15 and self._holds(members, value):
                return (repr(value),)
        return None

    def _holds(self, members: list[Type], default: object) -> bool:
        """False as for `amount: Decimal = 0`. Storing that default would fail every dispatch."""
        heads = [member.expanded.head for member in members]
        for head in heads:
            if not isinstance(head, Symbol):
                continue
            if head.name in _HOLDERS[type(default)].split():
                return True
            is_standard = head.name in _DATA.get(head.module, "").split()
            if not is_standard and not self._is_enum(head) and not isinstance(default, tuple):
                return True  # such as a Literal, a NewType or pydantic's PositiveInt
        return _takes_anything(members) and not isinstance(default, tuple)

    def _is_enum_member(self, symbol: Symbol) -> bool:
        return self._is_enum(Symbol(symbol.module, symbol.name.rpartition(".")[0]))

    def _is_enum(self, symbol: Symbol) -> bool:
        defined = self._resolver.class_of(symbol)
        bases = self._ancestors(defined) if defined else []
        return any(base.module == "enum" for base in bases)

    def is_data(self, type: Type) -> bool:
        """Whether JSON can carry a type, and it is no service or settings."""
        type = type.expanded
        if isinstance(type.head, Symbol):
            if type.head.name == "Literal":
                return True
            if not self._is_data_class(type.head):
                return False
        elif type.head not in (UNION, "None", "...", "()"):
            return False
        return all(map(self.is_data, type.arguments))

    def _is_data_class(self, symbol: Symbol) -> bool:
        if _is_known_data(symbol):
            return True
        symbol = self._resolver.canonical(symbol)
        if _is_known_data(symbol) or symbol in self._pending:
            return True
        self._pending.add(symbol)
        try:
            return self._is_defined_as_data(symbol)
        except Diagnostic:  # its source cannot be followed
            return False
        finally:
            self._pending.remove(symbol)

    def _is_defined_as_data(self, symbol: Symbol) -> bool:
        found = self._resolver.binding(symbol)
        if found is None:
            return False
        module, binding = self._resolver.module_of(found[0]), found[1]
        match binding.value:
            case ast.Call(maker, [_, inner, *_]) if last_name(maker) in (
                "NewType",
                "TypeAliasType",
            ):
                return self.is_data(self._types.read(module, inner))
            case ast.Call(maker):
                return last_name(maker) in ("TypedDict", "NamedTuple", "Enum", "StrEnum", "IntEnum")
            case ast.expr() as alias:  # a library's, since the project's own are expanded
                return self.is_data(self._types.read(module, alias))
        if not isinstance(binding.definition, ast.ClassDef):
            return False
        defined = (module, binding.definition)
        ancestors = self._ancestors(defined)
        if any(base.last == "BaseSettings" for base in ancestors):
            return False
        has_schema = "__get_pydantic_core_schema__" in module.scope(defined[1].body).bindings
        if has_schema or any(_is_known_data(base) and base.name != "object" for base in ancestors):
            return True
        return self._is_dataclass_of_data(defined)

    def _is_dataclass_of_data(self, defined: ClassIn) -> bool:
        """A dataclass with no fields, or with a client or a connection in one, is a service."""
        fields = [
            (module, member.annotation)
            for module, node in self._resolver.mro(*defined)
            if not DATACLASSES.isdisjoint(self._resolver.decorators(module, node))
            for _, member in annotated_names(node)
            if not any(word in ast.unparse(member.annotation) for word in _NOT_FIELDS)
        ]
        for module, annotation in fields:
            with suppress(Diagnostic):  # such as a type variable, which `forj check` will judge
                if not self.is_data(self._types.read(module, annotation)):
                    return False
        return bool(fields)

    def _ancestors(self, defined: ClassIn) -> list[Symbol]:
        """All of a class's bases, in libraries too, as far as one that is known to be data."""
        ancestors: list[Symbol] = []
        pending = [defined]
        while pending:
            for base in self._resolver.bases(*pending.pop()):
                if not _is_known_data(base):
                    base = self._resolver.canonical(base)
                if base not in ancestors:
                    ancestors.append(base)
                    parent = None if _is_known_data(base) else self._resolver.class_of(base)
                    pending += filter(None, [parent])
        return ancestors


def _is_known_data(symbol: Symbol) -> bool:
    names = _DATA.get(symbol.module.replace("typing_extensions", "typing"), "")
    return top_level(symbol.module) in _DATA_LIBRARIES or symbol.name in names.split()


def _takes_anything(members: list[Type]) -> bool:
    return any(str(member.expanded) in ("Any", "object") for member in members)


def _is_marker(symbol: Symbol | None) -> bool:
    """Whether it is `Field`, `Query`, `Depends` or the like, which only its own library reads."""
    if symbol is None:
        return False
    library = top_level(symbol.module)
    return library == "fastapi" or (library == "pydantic" and symbol.last == "Field")
