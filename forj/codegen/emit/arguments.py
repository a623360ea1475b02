"""The code for a job with plain arguments: its payload type, and its methods' signatures."""

import builtins

from forj.codegen.emit.imports import Imports
from forj.codegen.emit.layout import Code, Group, call
from forj.codegen.emit.names import Names, unique
from forj.codegen.literals import literal
from forj.codegen.resolve.symbols import Symbol
from forj.codegen.resolve.types import NONE, NameOf, Type, union
from forj.codegen.scan.model import Argument, Declarations, Job

_INT, _STR = Type(Symbol("builtins", "int")), Type(Symbol("builtins", "str"))
_DURATION = Type(Symbol("forj", "runtime.Duration"))
# What `DispatchOptions` holds, for a job that needs it without some of its keys.
OPTIONS = {
    "delay": _DURATION,
    "at": Type(Symbol("datetime", "datetime")),
    "expires": _DURATION,
    "priority": _INT,
    "retries": _INT,
    "backoff": union([_DURATION, Type(Symbol("forj", "Backoff"))]),
    "timeout": _DURATION,
    "tenant": _STR,
    "metadata": Type(Symbol("collections.abc", "Mapping"), (_STR, _STR)),
    "id": _STR,
}
_HIDING = {name for name, value in vars(builtins).items() if isinstance(value, type)}


def payload_type(job: Job, stem: str, name_of: NameOf) -> Code:
    """The expression that makes the type which validates and stores the arguments."""
    types, defaults = [], []
    for argument in job.arguments:
        key = literal(argument.name)
        types.append(f"{key}: {argument.type.write(name_of, with_metadata=True)}")
        if argument.has_default:
            pieces = argument.default or ("runtime.UNSET",)
            text = "".join(piece if isinstance(piece, str) else name_of(piece) for piece in pieces)
            defaults.append(f"{key}: {text}")
    name = literal(f"{stem}Arguments")
    return call("runtime.arguments", name, Group("{", types, "}"), Group("{", defaults, "}"))


def client_names(found: Declarations, names: Names) -> set[str]:
    """What the classes of jobs with arguments define, and so the client's imports must not take."""
    forms = ("{}Arguments", "{}Fields", "{}Job", "Sync{}Job")
    classes = {form.format(stem) for stem in names.stem.values() for form in forms}
    members = {argument.name for job in found.jobs for argument in job.arguments}
    if members:
        members |= {"dispatch", "dispatch_many", "step"}
    return classes | (members - {"forj", "runtime"})


class ArgumentsCode:
    """The parts of one job's classes in the client."""

    def __init__(self, job: Job, stem: str, imports: Imports) -> None:
        self.stem = stem
        self._arguments = job.arguments
        self._imports = imports
        self._names = {argument.name for argument in job.arguments}
        # The arguments keep their names, and the method's own variables give way.
        taken = set(self._names)
        self.self, self.options = unique(["self"], taken), unique(["options"], taken)
        self.connection = "None" if "connection" in self._names else "connection"

    @property
    def keys(self) -> list[str]:
        """The lines of the typed dict of one call's arguments."""
        lines = []
        for argument in self._arguments:
            type = argument.type
            if argument.has_default:
                type = Type(Symbol("typing", "NotRequired"), (type,))
            lines.append(f"{argument.name}: {self._write(type)}")
        return lines

    @property
    def fields(self) -> list[tuple[str, str]]:
        """The names and types of what an earlier step's result must have."""
        required = [argument for argument in self._arguments if not argument.has_default]
        # A property named `list` or `property` would hide that built-in from the others.
        fields = (each for each in required or self._arguments if each.name not in _HIDING)
        return [(argument.name, self._write(argument.type)) for argument in fields]

    @property
    def follows(self) -> str:
        """The type of the results that this job can follow."""
        is_optional = all(argument.has_default for argument in self._arguments)
        return f"{self.stem}Fields" + (" | None" if is_optional else "")

    @property
    def values(self) -> Code:
        return Group("{", [f"{literal(each.name)}: {each.name}" for each in self._arguments], "}")

    def parameters(self, *, is_step: bool, connection: str = "") -> list[str]:
        """Those of `step`, or of `dispatch`, whose `connection` has this type."""
        positional = [each for each in self._arguments if not each.is_keyword_only]
        keywords = [self._parameter(each) for each in self._arguments if each.is_keyword_only]
        if connection and "connection" not in self._names:
            keywords.append(f"connection: runtime.{connection} | None = None")
        left = self._options_left(is_step)
        if self.has_own_options:
            keywords += [f"{n}: {self._write(union([OPTIONS[n], NONE]))} = None" for n in left]
        parameters = [self.self, *map(self._parameter, positional)]
        if keywords:
            parameters += ["*", *keywords]
        if not self.has_own_options:
            unpack = self._imports.value(Symbol("typing", "Unpack"))
            known = "DispatchOptions" if "id" in left else "BulkOptions"
            parameters.append(f"**{self.options}: {unpack}[runtime.{known}]")
        return parameters

    def given_options(self, *, is_step: bool) -> Code:
        if not self.has_own_options:
            return self.options
        return Group("{", [f"{literal(name)}: {name}" for name in self._options_left(is_step)], "}")

    @property
    def has_own_options(self) -> bool:
        """Whether the options must be written out, since no typed dict has just those left."""
        return not self._names.isdisjoint(OPTIONS.keys() - {"id"})

    def _options_left(self, is_step: bool) -> list[str]:
        taken = self._names | {"id"} if is_step else self._names
        return [name for name in OPTIONS if name not in taken]

    def _parameter(self, argument: Argument) -> str:
        head = f"{argument.name}: {self._write(argument.type)}"
        match argument.default:
            case _ if not argument.has_default:
                return head
            case [str(text)] if text not in ("[]", "{}"):
                return f"{head} = {text}"
        return f"{head} | runtime.Unset = runtime.UNSET"

    def _write(self, type: Type) -> str:
        return type.write(self._imports.type)
