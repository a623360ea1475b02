"""Finds the files to scan, and the file behind a module's name."""

import hashlib
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from forj.codegen.config.project import PYPROJECT, AppConfig, Project, is_excluded
from forj.codegen.diagnostics import Diagnostic, Diagnostics, Site
from forj.core.text import decode_file

# Path's own methods raise on a name that is too long for a file.
_is_file, _is_folder = os.path.isfile, os.path.isdir

_NEVER_THE_APP = re.compile(
    r"\..*|__pycache__|node_modules|site-packages|tests?|(conftest|tests|test_.*|.*_test)\.py"
)
_SELDOM_THE_APP = re.compile("benchmarks?|build|dist|docs?|examples?")  # unless it is a package
_FOREIGN_MARKS = (PYPROJECT, ".git", "pyvenv.cfg", "conda-meta")


def scanned_files(
    project: Project, app: AppConfig, diagnostics: Diagnostics
) -> Iterator[tuple[str, Path]]:
    """Each module of the app's packages, once, with its name."""
    seen: set[str] = set()  # real paths, so that symlinks cause no loops or repeats
    links: list[tuple[str, str]] = []
    outputs = set(project.outputs)

    # It works on text, since a `Path` for each of many folders would double its time.
    def visit(name: str, path: str, real: str, is_folder: bool) -> Iterator[tuple[str, Path]]:
        if real in seen or name in outputs:
            return
        if app.exclude and is_excluded(project.shown(Path(path)), app.exclude):
            return
        seen.add(real)
        if not is_folder:
            if path.endswith(".py") and _is_file(path):
                yield name.removesuffix(".__init__"), Path(path)
            return
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            diagnostics.add(_unreadable(project.shown(Path(path)), error))
            return
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__pycache__", "node_modules"):
                continue
            if entry.is_symlink() or entry.is_dir() or entry.name.endswith(".py"):
                child = (f"{name}.{entry.name.removesuffix('.py')}", entry.path)
                if entry.is_symlink():
                    links.append(child)
                else:
                    yield from visit(*child, f"{real}/{entry.name}", entry.is_dir())

    for package, folder in app.packages.items():
        yield from visit(package, str(folder), os.path.realpath(folder), _is_folder(folder))
    # Follow symlinks last, so that a file that is also reached directly gets its real name.
    for name, path in links:
        real = os.path.realpath(path)
        if not project.root.resolve().is_relative_to(real):
            yield from visit(name, path, real, _is_folder(path))


def unscanned_files(project: Project) -> Iterator[Path]:
    """The project's own modules that lie outside every app's packages, and are not excluded."""
    packages = {str(folder) for app in project.all_apps for folder in app.packages.values()}
    excluded = [pattern for app in project.all_apps for pattern in app.exclude]
    ignored = cache(partial(_gitignore, project.root))  # read late, since most runs need none
    prefix = f"{project.root}/"
    pending = [prefix]
    while pending:
        folder = pending.pop()
        entries = [
            entry
            for entry in _modules_and_folders(folder)
            if entry.path not in packages
            and not is_excluded(entry.path.removeprefix(prefix), excluded)
        ]
        if entries and folder != prefix and ignored()(folder.removeprefix(prefix)):
            continue
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                yield Path(entry.path)
            elif entry.is_dir(follow_symlinks=False) and not _is_foreign(entry):
                pending.append(f"{entry.path}/")


def _modules_and_folders(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            may_hold_code = entry.name.endswith(".py") or entry.is_dir(follow_symlinks=False)
            if may_hold_code and not _NEVER_THE_APP.fullmatch(entry.name):
                yield entry


def _is_foreign(folder: os.DirEntry[str]) -> bool:
    """Whether it holds another project, an environment, or copies and samples of code."""
    if any(os.path.lexists(f"{folder.path}/{name}") for name in _FOREIGN_MARKS):
        return True
    is_package = _is_file(f"{folder.path}/__init__.py")
    return not is_package and _SELDOM_THE_APP.fullmatch(folder.name) is not None


def _gitignore(root: Path) -> Callable[[str], bool]:
    """A test for folders that git ignores. They are not the project's code, and may be huge."""
    try:
        lines = decode_file((root / ".gitignore").read_bytes()).splitlines()
        from pathspec import GitIgnoreSpec

        return GitIgnoreSpec.from_lines(lines).match_file
    except (OSError, ValueError):
        return lambda path: False


def find_module(name: str, roots: Sequence[Path]) -> Path | None:
    """A module's source file, or a namespace package's folder."""
    bases = [f"{root}/{name.replace('.', '/')}" for root in roots]
    for base in bases:
        for path in (f"{base}/__init__.py", f"{base}.py", f"{base}.pyi"):
            if _is_file(path):
                return Path(path)
    return next((Path(base) for base in bases if _is_folder(base)), None)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def read_file(path: Path | str) -> bytes:
    with io.FileIO(path) as file:  # quicker than `Path.read_bytes`, which buffers
        return file.read()


def read_source(path: Path, shown: str) -> bytes:
    try:
        return read_file(path)
    except OSError as error:
        raise _unreadable(shown, error) from None


def _unreadable(shown: str, error: OSError) -> Diagnostic:
    help = "correct its permissions, or list it under exclude in [tool.forj]"
    message = f"cannot read this: {error.strerror}"
    return Diagnostic(Site(shown), "unreadable-file", message, help)


def library_roots(project: Project) -> list[Path]:
    """Where libraries' source may be: this Python's path, then the project's own `.venv`."""
    own = sorted(project.root.glob(".venv/lib/python*/site-packages"))
    return [Path(entry) for entry in sys.path if entry and Path(entry).is_dir()] + own
