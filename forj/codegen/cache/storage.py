"""Saves and loads the cache files: JSON under a checksum. A bad or missing one is just a miss."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from sys import version
from typing import Any

from forj.codegen.emit import TEMPLATES
from forj.codegen.source.files import digest
from forj.core.files import make_state_folder

_PACKAGE = Path(__file__).resolve().parents[2]


def load(path: Path) -> Any:
    """What was saved, or None if it is damaged or another version of the generator saved it."""
    with suppress(OSError, ValueError):
        checksum, _, body = path.read_bytes().partition(b"\n")
        if checksum == _checksum(body):
            return json.loads(body)
    return None


def save(path: Path, value: object) -> None:
    """No lock is needed, since a half-written file fails its checksum."""
    body = json.dumps(value, separators=(",", ":")).encode()
    with suppress(OSError):
        make_state_folder(path.parent)
        path.write_bytes(_checksum(body) + b"\n" + body)


def _checksum(body: bytes) -> bytes:
    return digest(_generator() + body).encode()


@cache
def _generator() -> bytes:
    """A digest of Python's version and of the code and templates that decide the output."""
    files = sorted([*_PACKAGE.glob("codegen/**/*.py"), *_PACKAGE.glob("core/**/*.py")])
    files += sorted(TEMPLATES.glob("*/*.jinja"))
    return digest(b"\0".join([version.encode(), *map(Path.read_bytes, files)])).encode()
