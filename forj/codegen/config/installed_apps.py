"""Reads a Django project's `INSTALLED_APPS` from the source of its settings, without running them.

Where the settings branch, every branch counts. What only running them could tell is left out; if
such an app declares a job, the search for unscanned declarations reports it.
"""

import ast
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path

from forj.codegen.config.project import find_package, is_module_name, source_roots

# For each name in a module: the texts that it may hold. `base.APPS` is a name here too.
_Names = dict[str, list[str]]


def installed_packages(root: Path, settings: str) -> dict[str, Path]:
    """The installed apps that are the project's own code, and their folders."""
    packages = {}
    for entry in _Settings(root).names_in(settings).get("INSTALLED_APPS", []):
        name = _package_of(root, entry) if is_module_name(entry) else ""
        folder = find_package(root, name) if is_module_name(name) else None
        is_for_tests = not {"test", "tests"}.isdisjoint(name.split("."))
        # A bare folder, such as one with templates, does not hide the library of its name.
        if folder and not is_for_tests and any(folder.glob("*.py")):
            packages[name] = folder
    return packages


def _package_of(root: Path, entry: str) -> str:
    """An entry is a package, or else the path of an `AppConfig`, whose `name` is one."""
    if find_package(root, entry):
        return entry
    module, _, config = entry.rpartition(".")
    if names := _Settings(root).names_in(module).get(f"{config}.name"):
        return names[-1]
    return module.removesuffix(".apps") if module.endswith(".apps") else ""


class _Settings:
    """Follows texts through assignments, list operations and the project's own imports."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._modules: dict[str, _Names] = {}

    def names_in(self, module: str) -> _Names:
        if module not in self._modules:
            names = self._modules.setdefault(module, {})  # first, so that circular imports end
            for path in self._files(module):
                # A file that cannot be parsed is reported by the scan, or by Django.
                with suppress(OSError, SyntaxError, ValueError, RecursionError):
                    with warnings.catch_warnings(action="ignore"):
                        tree = ast.parse(path.read_bytes())
                    is_package = path.name == "__init__.py"
                    package = module if is_package else module.rpartition(".")[0]
                    for statement in tree.body:
                        self._follow(statement, names, package, is_certain=True)
                    break
        return self._modules[module]

    def _files(self, module: str) -> Iterator[Path]:
        for source in source_roots(self._root) if is_module_name(module) else ():
            base = source.joinpath(*module.split("."))
            yield from (base / "__init__.py", base.with_suffix(".py"))

    def _follow(self, node: ast.AST, names: _Names, package: str, *, is_certain: bool) -> None:
        def bind(name: str, texts: list[str]) -> None:
            earlier = [] if is_certain else names.get(name, [])
            names[name] = list(dict.fromkeys([*earlier, *texts]))

        match node:
            case ast.Assign(targets=[ast.Subscript(value=target)], value=value):
                _extend(names, target, value)
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    bind(ast.unparse(target), _texts(value, names))
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                bind(ast.unparse(target), _texts(value, names))
            case ast.AugAssign(target=target, op=ast.Add(), value=value):
                _extend(names, target, value)
            case ast.Expr(ast.Call(ast.Attribute(target, method), [*_, value])):
                if method in ("append", "extend", "insert"):
                    _extend(names, target, value)
                elif method == "remove" and is_certain:
                    removed = _texts(value, names)
                    kept = [text for text in _texts(target, names) if text not in removed]
                    bind(ast.unparse(target), kept)
            case ast.Import() | ast.ImportFrom():
                for name, texts in list(self._imported(node, package)):
                    bind(name, texts)
            case ast.ClassDef(name=name, body=body):
                inner = dict(names)
                for statement in body:
                    self._follow(statement, inner, package, is_certain=True)
                if "name" in inner:
                    bind(f"{name}.name", inner["name"])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.expr():
                pass
            case _:  # `if`, `try` and the like
                for child in ast.iter_child_nodes(node):
                    self._follow(child, names, package, is_certain=False)

    def _imported(
        self, node: ast.Import | ast.ImportFrom, package: str
    ) -> Iterator[tuple[str, list[str]]]:
        for alias in node.names:
            bound, module = alias.asname or alias.name, alias.name
            if isinstance(node, ast.ImportFrom):
                try:
                    source = resolve_name("." * node.level + (node.module or ""), package)
                except ImportError:
                    return
                found, module = self.names_in(source), f"{source}.{alias.name}"
                if alias.name == "*":
                    yield from found.items()
                elif alias.name in found:
                    yield bound, found[alias.name]
            for name, texts in self.names_in(module).items():
                yield f"{bound}.{name}", texts


def _extend(names: _Names, target: ast.expr, value: ast.expr) -> None:
    names[ast.unparse(target)] = [*_texts(target, names), *_texts(value, names)]


def _texts(node: ast.expr, names: _Names) -> list[str]:
    """The texts that an expression may be, or may hold."""
    parts: list[ast.expr] = []
    match node:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.Name() | ast.Attribute():
            return names.get(ast.unparse(node), [])
        case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Set(elts=parts):
            pass
        case ast.Call(func=ast.Name("list" | "tuple" | "set" | "sorted"), args=parts):
            pass
        case ast.Starred(value=whole) | ast.Subscript(value=whole, slice=ast.Slice()):
            parts = [whole]
        case ast.BinOp(one, ast.Add(), other) | ast.IfExp(_, one, other):
            parts = [one, other]
        case ast.ListComp(ast.Name(), [loop]) | ast.GeneratorExp(ast.Name(), [loop]):
            parts = [loop.iter]
    return [text for part in parts for text in _texts(part, names)]
