"""Follows a name through imports, re-exports and plain aliases to what it stands for."""

import ast
import builtins
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from forj.codegen.config.project import Project, top_level
from forj.codegen.diagnostics import Diagnostic, Site
from forj.codegen.source.files import digest
from forj.codegen.source.inputs import Inputs
from forj.codegen.source.modules import Binding, Module
from forj.codegen.source.syntax import callee, dotted_name
from forj.core.signatures import Definition

# The generator knows what it needs of these by name, so it never reads their source.
_OPAQUE = {"builtins", "collections", "contextlib", "forj", "typing", "typing_extensions"}
_MOST_HOPS = 100

ClassIn = tuple[Module, ast.ClassDef]  # a class, and the module that defines it


@dataclass(frozen=True, order=True)
class Symbol:
    """Something importable: `name`, which may be dotted, in `module`; or the module itself."""

    module: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.module}.{self.name}".rstrip(".")

    __repr__ = __str__  # messages show an option's value by its repr

    @property
    def last(self) -> str:
        return str(self).rpartition(".")[2]


class Resolver:
    """Loads modules as they are needed, each once, and follows names between them."""

    def __init__(self, project: Project) -> None:
        self.inputs = Inputs(project)
        self._project = project
        self._modules: dict[tuple[str, Path], Module | Diagnostic] = {}
        # By a file's digest, the spans of its plain functions' bodies, where a cache has them.
        self.plain_bodies: dict[str, list[list[int]]] = {}
        self.canonical = cache(self._canonical)
        self.is_own = cache(self._is_own)
        self._module = cache(self._read_module)

    @property
    def loaded(self) -> dict[Path, Module | Diagnostic]:
        """Each file that has been parsed, or has failed to be."""
        return {path: module for (_, path), module in self._modules.items()}

    def _is_own(self, name: str) -> bool:
        """Whether a module is the project's, and not a library's."""
        top = top_level(name)
        is_known = not top or top in _OPAQUE or top in sys.stdlib_module_names
        return not is_known and self.inputs.is_own(top)

    def imports(self, name: str, path: Path) -> bool:
        """Whether `import name` reaches this file, and not another that hides it."""
        parent = name.rpartition(".")[0]
        found = self._find(parent) if parent else None
        is_in_module = found is not None and found.suffix == ".py" and found.stem != "__init__"
        return self._find(name) == path and not is_in_module

    def load(self, name: str, path: Path, data: bytes | None = None) -> Module:
        """Parse a module. `data` is the file's content, if the caller has read it already."""
        if (name, path) not in self._modules:
            shown = self._project.shown(path)
            try:
                if data is None:
                    data = b"" if path.is_dir() else self.inputs.read(path, shown)
                plain = self.plain_bodies.get(digest(data), [])
                self._modules[name, path] = Module.read(name, shown, data, plain)
            except Diagnostic as diagnostic:
                self._modules[name, path] = diagnostic
        loaded = self._modules[name, path]
        if isinstance(loaded, Diagnostic):
            raise loaded
        return loaded

    def read_bodies(self, module: Module) -> None:
        """Put back its functions' bodies. From now on, an edit to any of them needs a new run."""
        if module.path not in self.inputs.read_whole:
            self.inputs.read_whole.add(module.path)
            module.restore_bodies()

    def locate(self, module: Module, node: ast.expr) -> Symbol | None:
        """Where the project defines a name, or the path by which it imports it from a library.

        Generated code uses this path, so it does not depend on which libraries are installed.
        """
        parts = dotted_name(node)
        if not parts:
            return None
        if parts[0] not in module.bindings and not self._star_source(module, parts[0], set()):
            if hasattr(builtins, parts[0]):
                return Symbol("builtins", ".".join(parts))
            if not self._opaque_star(module, parts[0], set()):
                return None
        return self._follow(module.name, parts, into_libraries=False)

    def require(self, module: Module, node: ast.expr, site: Site) -> Symbol:
        """Like `locate`, but a name that cannot be found is a `Diagnostic`."""
        if symbol := self.locate(module, node):
            return symbol
        message = f"cannot find where {ast.unparse(node)} is defined"
        help = "define or import it at module level; `if TYPE_CHECKING:` will do for types"
        raise Diagnostic(site, "unresolved-name", message, help)

    def _canonical(self, symbol: Symbol) -> Symbol:
        """The symbol where it is defined, even in a library, whichever path imported it."""
        parts = tuple(filter(None, symbol.name.split(".")))
        return self._follow(symbol.module, parts, into_libraries=True) or symbol

    def binding(self, symbol: Symbol) -> tuple[Module, Binding] | None:
        """How a located symbol is bound, and in which module or class, if that can be read."""
        scope = self._module(symbol.module)
        *classes, last = symbol.name.split(".")
        for name in classes:
            node = scope.bindings.get(name, Binding()).definition if scope else None
            scope = scope.scope(node.body) if scope and isinstance(node, ast.ClassDef) else None
        return (scope, scope.bindings[last]) if scope and last in scope.bindings else None

    def own_binding(self, symbol: Symbol) -> tuple[Module, Binding] | None:
        """Like `binding`, but None for anything that is not the project's own."""
        return self.binding(symbol) if self.is_own(symbol.module) else None

    def class_of(self, symbol: Symbol) -> ClassIn | None:
        """A class's statement and its module, if its source can be read."""
        found = self.binding(symbol)
        if found and isinstance(found[1].definition, ast.ClassDef):
            return self.module_of(found[0]), found[1].definition
        return None

    def decorators(self, module: Module, node: Definition) -> dict[str, ast.expr]:
        """A definition's decorators, by full name, such as "dataclasses.dataclass"."""
        return {str(self.locate(module, callee(each))): each for each in node.decorator_list}

    def module_of(self, scope: Module) -> Module:
        """The module around a class's scope."""
        return self._module(scope.name) or scope

    def bases(self, module: Module, node: ast.ClassDef) -> list[Symbol]:
        named = (base.value if isinstance(base, ast.Subscript) else base for base in node.bases)
        return list(filter(None, (self.locate(module, base) for base in named)))

    def mro(
        self, module: Module, node: ast.ClassDef, below: Sequence[ast.AST] = ()
    ) -> list[ClassIn]:
        """A class, then those of its ancestors that the project defines, in lookup order."""
        mro = [(module, node)]
        for base in self.bases(module, node):
            parent = self.class_of(base) if self.is_own(base.module) else None
            if parent and parent[1] not in (*below, node):
                further = self.mro(*parent, (*below, node))
                # An ancestor that two bases share comes after both.
                mro = [each for each in mro if each not in further] + further
        return mro

    def _follow(self, name: str, parts: Sequence[str], *, into_libraries: bool) -> Symbol | None:
        """Follow the dotted name `parts` from the module `name`, one import or alias at a time.

        It stops at the definition, or where there is no more source to read. Returns None if the
        name certainly does not exist.
        """
        seen: set[tuple[str, str]] = set()
        imported: set[str] = set()
        checked_for_stars: set[tuple[str, str]] = set()
        while parts and len(seen) < _MOST_HOPS:
            first, rest = parts[0], parts[1:]
            submodule = f"{name}.{first}"
            if self._is_missing(name):
                return None
            is_own = self.is_own(name)
            may_read = is_own or into_libraries
            module = self._module(name) if may_read else None
            # A later star import overrides the name. Look only once, since the other module may
            # itself have imported the name from this one.
            if module and (name, first) not in checked_for_stars:
                checked_for_stars.add((name, first))
                if later := self._star_among(module.stars_after(first), first, {name}):
                    name = later
                    continue
            # `from . import a` in a package's __init__ leads back here. On that second visit, the
            # module's own names are ignored, so that `a` is taken for the submodule.
            scope = None if (name, first) in seen else module
            binding = scope.bindings.get(first) if scope else None
            seen.add((name, first))
            if module:
                imported |= module.imported_modules

            if rest and submodule in imported:
                name, parts = submodule, rest
            elif scope and binding:
                if not into_libraries and _is_decided_at_run_time(scope, first):
                    break
                if binding.module is not None:
                    name, parts = binding.module, (*filter(None, [binding.name]), *rest)
                elif _is_plain_alias(scope, first):
                    parts = (*binding.alias_of, *rest)
                else:
                    break
            elif star := self._star_source(scope, first, set()):
                name = star
            elif self._leads_to_output(submodule) or (may_read and self._find(submodule)):
                name, parts = submodule, rest
            elif star := self._opaque_star(scope, first, set()):
                name = star
            elif module and is_own and "__getattr__" not in module.bindings:
                return None
            else:
                break
        return Symbol(name, ".".join(parts))

    def _star_source(self, module: Module | None, name: str, seen: set[str]) -> str | None:
        """The module whose star import brings this name."""
        if module is None:
            return None
        seen.add(module.name)
        return self._star_among(module.star_imports[::-1], name, seen)

    def _star_among(self, sources: list[str], name: str, seen: set[str]) -> str | None:
        for source in sources:
            other = self._module(source, even_opaque=True) if source not in seen else None
            if other and other.exports(name):
                is_there = name in other.bindings or name in (other.listed_names or ())
                if is_there or self._star_source(other, name, seen):
                    return source
        return None

    def _opaque_star(self, module: Module | None, name: str, seen: set[str]) -> str | None:
        """A star import that may bring any name, since there is no source to tell."""
        if module is None:
            return None
        seen.add(module.name)
        for source in reversed(module.star_imports):
            other = self._module(source, even_opaque=True)
            if other is None or (
                source not in seen and other.exports(name) and self._opaque_star(other, name, seen)
            ):
                return source
        return None

    def _is_generated(self, name: str) -> bool:
        return any(f"{name}.".startswith(f"{output}.") for output in self._project.outputs)

    def _leads_to_output(self, name: str) -> bool:
        """Whether a package is or holds the wiring, which may not have been written yet."""
        return any(f"{output}.".startswith(f"{name}.") for output in self._project.outputs)

    def _is_missing(self, name: str) -> bool:
        """Whether one of the project's own packages certainly has no such module."""
        if name.startswith("."):
            return True
        if not self.is_own(name) or self._is_generated(name) or self._find(name):
            return False
        parent, _, last = name.rpartition(".")
        path = self._find(parent)
        if path is None:
            return self._is_missing(parent)
        # A namespace package may go on elsewhere, and a compiled module has no source.
        is_regular_package = path.name == "__init__.py"
        return is_regular_package and not self.inputs.has_any_suffix(str(path.parent / last))

    def _read_module(self, name: str, *, even_opaque: bool = False) -> Module | None:
        """None if there is no source to read. A library's broken file counts as none."""
        is_opaque = top_level(name) in _OPAQUE and not even_opaque
        if is_opaque or name.startswith(".") or self._is_generated(name):
            return None
        path = self._find(name)
        if path is None:
            return None
        try:
            return self.load(name, path)
        except Diagnostic:
            if self.is_own(name):
                raise
            return None

    def _find(self, name: str) -> Path | None:
        return self.inputs.find(name, self.is_own(name))


def _is_decided_at_run_time(module: Module, name: str) -> bool:
    """Such as by `try: import ... except ImportError:`. The wiring then imports it from there."""
    source = module.bindings[name].module or ""
    return module.has_fallback(name) and top_level(source) not in _OPAQUE


def _is_plain_alias(module: Module, name: str) -> bool:
    """Whether a name's only binding is `Name = Other`, where `Other` is bound in the module too."""
    binding = module.bindings[name]
    if not binding.alias_of or binding.type_parameters is not None or not module.is_certain(name):
        return False
    other = binding.alias_of[0]
    return other != name and (other in module.bindings or bool(module.star_imports))
