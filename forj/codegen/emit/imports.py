"""The imports of one generated file: a name for each symbol, and the lines that bind them."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from forj.codegen.config.project import top_level
from forj.codegen.emit.layout import WIDTH, Group, lay_out, width
from forj.codegen.emit.names import qualified, unique
from forj.codegen.resolve.symbols import Symbol

_CHEAP = {"forj", *sys.stdlib_module_names}  # to import, so they need no `if TYPE_CHECKING`
_WHOLE_MODULES = ("forj", "functools")  # written as `import forj` and `forj.Context`


class Imports:
    """Collects the symbols that a template uses as it is rendered.

    If their names then turn out to clash, some are imported under others, and it is rendered again.
    """

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self.at_run_time: set[Symbol] = set()
        self._in_functions: set[Symbol] = set()
        self._for_typing: set[Symbol] = set()
        self._all: set[Symbol] = set()
        self._names: dict[Symbol, str] = {}
        self._is_own = is_own

    def value(self, symbol: Symbol) -> str:
        """The name of a symbol that the file needs at run time."""
        return self.name_of(symbol, self.at_run_time)

    def type(self, symbol: Symbol) -> str:
        """The name of a symbol for an annotation. It need not exist at run time."""
        is_cheap = top_level(symbol.module) in _CHEAP
        is_cheap &= not symbol.name.startswith("_")  # it may exist only in the stubs
        return self.name_of(symbol, self.at_run_time if is_cheap else self._for_typing)

    def name_of(self, symbol: Symbol, imported: set[Symbol]) -> str:
        """The symbol's name in this file. What must be imported for it is added to `imported`."""
        if symbol.module == "builtins":
            return symbol.name
        first, dot, rest = symbol.name.partition(".")
        if symbol.module in _WHOLE_MODULES and first != "runtime":
            first, dot, rest = "", ".", symbol.name
        root = Symbol(symbol.module, first)
        imported.add(root)
        self._all.add(root)
        return self._names.get(root, root.last) + dot + rest

    def choose_names(self, reserved: Iterable[str], fallbacks: Mapping[Symbol, str]) -> None:
        """Give each import a name that is not `reserved`, and that no other import has."""
        taken = set(reserved)
        if self._for_typing - self.at_run_time:
            self.value(Symbol("typing", "TYPE_CHECKING"))
        # The templates write forj's own names out, so those go first.
        for root in sorted(self._all, key=lambda root: (root.module != "forj", root)):
            fallback = fallbacks.get(root) or qualified(root, root.last)
            self._names[root] = unique([root.last, fallback], taken)

    @property
    def needs_second_pass(self) -> bool:
        """Whether text that was written before `choose_names` no longer holds."""
        is_renamed = any(name != root.last for root, name in self._names.items())
        return is_renamed or not self._in_functions.isdisjoint(self.at_run_time)

    def in_function(self, roots: set[Symbol], indent: int) -> str:
        """Import statements for those that the header lacks."""
        lacking = roots - self.at_run_time
        self._in_functions |= lacking
        return self.lines(lacking, indent)

    def header(self) -> str:
        """The imports at the top of the file."""
        text = self.lines(self.at_run_time)
        if deferred := self._for_typing - self.at_run_time:
            guard = self.value(Symbol("typing", "TYPE_CHECKING"))
            text += f"\n\nif {guard}:\n    {self.lines(deferred, indent=4)}"
        return text

    def lines(self, roots: set[Symbol], indent: int = 0) -> str:
        """Import statements, in the sections and order that ruff's isort rules want."""
        groups: dict[tuple[str, str | None], list[Symbol]] = {}
        for root in sorted(roots, key=lambda root: _member_order(root.name)):
            name = self._names.get(root, root.last)
            stands_alone = not root.name or name != root.name
            groups.setdefault((root.module, name if stands_alone else None), []).append(root)
        sections: dict[int, list[tuple[object, str]]] = {}
        for (module, alias), members in groups.items():
            order = (bool(members[0].name), _natural(module), _member_order(members[0].name))
            statement = self._statement(module, members, alias, indent)
            sections.setdefault(self._section(module), []).append((order, statement))
        gap = "\n" + " " * indent
        return f"\n{gap}".join(
            gap.join(statement for _, statement in sorted(section))
            for _, section in sorted(sections.items())
        )

    def _statement(self, module: str, members: list[Symbol], alias: str | None, indent: int) -> str:
        if not members[0].name:
            return f"import {module}" + (f" as {alias}" if alias != module else "")
        names = [f"{members[0].name} as {alias}"] if alias else [m.name for m in members]
        line = f"from {module} import {', '.join(names)}"
        if indent + width(line) <= WIDTH:
            return line
        return lay_out(Group(f"from {module} import (", names, is_tall=True), indent)

    def _section(self, module: str) -> int:
        """The standard library comes first, then other libraries, then the project."""
        if top_level(module) in sys.stdlib_module_names:
            return 0
        return 2 if self._is_own(module) else 1


@cache
def _natural(text: str) -> list[str]:
    """A sort key that ignores case, and puts `a2` before `a10`."""
    return [
        part.zfill(20) if part.isdigit() else part for part in re.findall(r"\d+|.", text.lower())
    ]


def _member_order(name: str) -> tuple[bool, bool, list[str], str]:
    """A sort key for imported names: constants, then classes, then the rest."""
    is_constant = len(name) > 1 and name.isupper()
    return not is_constant, not name[:1].isupper(), _natural(name), name
