"""A type as the generator knows it: a tree of symbols that can be written in any module."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from forj.codegen.literals import literal
from forj.codegen.resolve.symbols import Symbol

NameOf = Callable[[Symbol], str]  # gives a symbol's name in the file that is being written
Expression = tuple[str | Symbol, ...]  # source text, with its names resolved

UNION = "|"
PARAMETERS = "[]"  # the list of a Callable's parameters
ANNOTATED = Symbol("typing", "Annotated")


@dataclass(frozen=True)
class Type:
    """A head, such as `dict`, and its arguments, such as `str` and `int`."""

    head: Symbol | str  # or UNION, PARAMETERS, a type variable's name, or a literal's text
    arguments: tuple["Type", ...] = ()
    metadata: tuple[Expression, ...] = ()  # from Annotated
    expansion: "Type | None" = None  # what an alias stands for
    labels: frozenset[str] = frozenset()  # the strings in Annotated, which tell providers apart

    def __str__(self) -> str:
        return self.write(lambda symbol: symbol.name or symbol.module, with_labels=True)

    def labelled(self, labels: frozenset[str]) -> "Type":
        """Add labels. Each member of a union gets them, but None does not.

        So `Annotated[Db | None, "a"]` and `Annotated[Db, "a"] | None` are the same type.
        """
        if not labels or self.head == "None":
            return self
        if self.head == UNION:
            return replace(self, arguments=tuple(part.labelled(labels) for part in self.arguments))
        expansion = self.expansion and self.expansion.labelled(labels)
        return replace(self, labels=self.labels | labels, expansion=expansion)

    @property
    def expanded(self) -> "Type":
        """What the type stands for, if it is an alias; or else the type itself."""
        return self.expansion.expanded if self.expansion else self

    @property
    def members(self) -> Iterator["Type"]:
        """The alternatives of a union; or else the type itself."""
        if self.expanded.head != UNION:
            yield self
            return
        for argument in self.expanded.arguments:
            yield from argument.members

    def substituted(self, values: Mapping[str, "Type"]) -> "Type":
        """The type with these values for its type variables."""
        if isinstance(self.head, str) and self.head in values:
            return values[self.head].labelled(self.labels)
        arguments = tuple(part.substituted(values) for part in self.arguments)
        expansion = self.expansion and self.expansion.substituted(values)
        return replace(self, arguments=arguments, expansion=expansion)

    def write(
        self, name_of: NameOf, *, with_metadata: bool = False, with_labels: bool = False
    ) -> str:
        """The type as source text. The flags say what to keep of `Annotated`."""
        arguments = [
            part.write(name_of, with_metadata=with_metadata, with_labels=with_labels)
            for part in self.arguments
        ]
        if self.head == UNION:
            text = " | ".join(arguments)
        elif self.head == PARAMETERS:
            text = f"[{', '.join(arguments)}]"
        else:
            text = self.head if isinstance(self.head, str) else name_of(self.head)
            text += f"[{', '.join(arguments)}]" if arguments else ""
        extras = [literal(label) for label in sorted(self.labels)] if with_labels else []
        if with_metadata:
            for expression in self.metadata:
                extras.append("".join(p if isinstance(p, str) else name_of(p) for p in expression))
        return f"{name_of(ANNOTATED)}[{', '.join([text, *extras])}]" if extras else text


NONE = Type("None")
ANY = Type(Symbol("typing", "Any"))


def union(members: list[Type]) -> Type:
    """A flat union without repeats, or the only member."""
    nested = (m.arguments if m.head == UNION and not m.metadata else [m] for m in members)
    distinct = list(dict.fromkeys(member for group in nested for member in group))
    return distinct[0] if len(distinct) == 1 else Type(UNION, tuple(distinct))
