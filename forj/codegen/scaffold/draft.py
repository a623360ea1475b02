"""Changes to a project that stay only if all of them succeed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from forj.codegen.emit.writing import Change, write_changes
from forj.core.errors import ConfigError, ForjError


class Draft:
    """Changes that can be undone. It writes at once, since the generator reads the disk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._originals: dict[Path, bytes | None] = {}
        self._new_folders: list[Path] = []

    @property
    def written(self) -> list[str]:
        return [self.shown(path) for path in self._originals]

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.root))

    def create(self, path: Path, text: str) -> None:
        if os.path.lexists(path):
            raise ConfigError(f"{self.shown(path)} already exists; move it, or choose another name")
        self.write(path, text.encode())

    def create_package(self, folder: Path) -> None:
        """Only new folders get an `__init__.py`: an existing one may be a namespace package."""
        for missing in _missing_folders(folder):
            self.create(missing / "__init__.py", "")

    def write(self, path: Path, data: bytes) -> None:
        self._remember(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        _replace(path, data)

    def write_wiring(self, changes: list[Change]) -> None:
        for change in changes:
            self._remember(change.path)
        write_changes(changes)

    def undo(self) -> None:
        for path, original in self._originals.items():
            with suppress(OSError):  # what could not be written needs no undoing
                if original is None:
                    path.unlink()
                elif path.read_bytes() != original:
                    _replace(path, original)
        for folder in sorted(self._new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()

    def _remember(self, path: Path) -> None:
        self._new_folders += _missing_folders(path.parent)
        self._originals.setdefault(path, path.read_bytes() if path.exists() else None)


@contextmanager
def drafting(root: Path) -> Iterator[Draft]:
    """Gives a `Draft`, and undoes it if the block raises."""
    draft = Draft(root)
    try:
        yield draft
    except BaseException as error:
        draft.undo()
        if isinstance(error, OSError):
            raise ForjError(
                f"cannot write {error.filename or root}: {error.strerror}; nothing was changed"
            ) from None
        raise


def _missing_folders(folder: Path) -> list[Path]:
    return [path for path in (*reversed(folder.parents), folder) if not path.exists()]


def _replace(path: Path, data: bytes) -> None:
    """Replace a file atomically, so that a full disk cannot cut it short. Links and modes stay."""
    target = path.resolve()
    temporary = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        temporary.write_bytes(data)
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()
