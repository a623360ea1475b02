"""The generator's view of the disk.

It records every file that is read and every look-up that is made, so that the build cache can
repeat them later and see whether anything has changed.
"""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

from forj.codegen.config.project import Project, source_roots
from forj.codegen.source.files import digest, find_module, library_roots, read_source
from forj.codegen.source.lock_memory import Remembered, read_memory

T = TypeVar("T")
Lookup = tuple[str, Sequence[object], str]  # a method's name, its arguments and its result


class Inputs:
    """Reads files and finds modules, each look-up once."""

    def __init__(self, project: Project) -> None:
        self.digests: dict[str, str] = {}  # by path
        self.lookups: list[Lookup] = []
        self.read_whole: set[str] = set()  # the files whose functions' bodies matter, as shown
        self._root = project.root
        self._source_roots = source_roots(project.root)
        self._library_roots = library_roots(project)
        self.is_own = self._recorded(self._is_own)
        self.find = self._recorded(self._find)
        self.has_any_suffix = self._recorded(self._has_any_suffix)
        self.remembered = self._recorded(self._remembered)

    def read(self, path: Path, shown: str) -> bytes:
        key = str(path)
        earlier, self.digests[key] = self.digests.get(key), ""
        data = read_source(path, shown)
        current = digest(data)
        # A file that cannot be read, or that changes during the run, keeps the empty digest. That
        # matches nothing, so the next run will not trust the cache.
        if earlier in (None, current):
            self.digests[key] = current
        return data

    def results_match(self, lookups: list[Lookup]) -> bool:
        """Whether an earlier run's look-ups give the same results now."""
        return all(str(getattr(self, name)(*given)) == result for name, given, result in lookups)

    def _recorded(self, method: Callable[..., T]) -> Callable[..., T]:
        @cache
        def look_up(*arguments: object) -> T:
            result = method(*arguments)
            self.lookups.append((method.__name__, arguments, str(result)))
            return result

        return look_up

    def _is_own(self, package: str) -> bool:
        """Whether a top-level package is the project's, and not a library."""
        path = find_module(package, self._source_roots)
        # A bare folder, such as redis/ with a server's settings, does not hide a library.
        return path is not None and (path.is_file() or any(path.rglob("*.py")))

    def _find(self, name: str, is_own: bool) -> Path | None:
        own = find_module(name, self._source_roots) if is_own else None
        return own or find_module(name, self._library_roots)

    def _has_any_suffix(self, stem: str) -> bool:
        """Whether a file `stem.*` exists, such as a compiled extension module."""
        folder, name = os.path.split(stem)
        return any(Path(folder).glob(f"{name}.*"))

    def _remembered(self, script: str) -> dict[str, Remembered]:
        return read_memory(self._root, script)
