"""Reads a project's `.env` file, without changing the environment."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from forj.core.errors import ConfigError
from forj.core.text import decode_file

_REFERENCE = re.compile(r"\$\{(?P<name>[^}:?-]*)(?:(?P<sign>:?[-?])(?P<fallback>[^}]*))?\}")


class Unset(NamedTuple):
    """Stands for a value that needs a variable which has none."""

    variable: str

    def problem(self, what: str) -> str:
        return (
            f"{what} needs the variable {self.variable}, which has no value; "
            "set it in the environment, or higher up in .env"
        )


def read_dotenv(
    path: Path, environment: Mapping[str, str], is_ours: Callable[[str], bool]
) -> dict[str, str | Unset]:
    """Other programs share the file, so a bad line matters only where it `is_ours`."""
    values: dict[str, str | Unset] = {}
    if path.is_file():
        for name, text in _assignments(path, is_ours):
            values[name] = _expand(text, environment, values)
    return values


def _assignments(path: Path, is_ours: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    from dotenv.parser import parse_stream

    try:
        text = decode_file(path.read_bytes())
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot read {path}: {error}; it must be readable UTF-8") from None
    for binding in parse_stream(io.StringIO(text)):
        if binding.key is not None and binding.value is not None:
            yield binding.key, binding.value
        elif binding.error or binding.key is not None:
            # An open quote swallows the lines after it too.
            for number, line in enumerate(
                binding.original.string.split("\n"), binding.original.line
            ):
                if is_ours(line.strip().removeprefix("export ").strip()):
                    raise ConfigError(
                        f"{path}:{number}: cannot read this line; write it as NAME=value, "
                        "and close any quote on or above it"
                    )


def _expand(
    text: str, environment: Mapping[str, str], above: Mapping[str, str | Unset]
) -> str | Unset:
    """python-dotenv would put in nothing for a variable that is unset, and say nothing."""
    lacking: list[Unset] = []
    empty: list[Unset] = []

    def substitute(reference: re.Match[str]) -> str:
        name, sign = reference["name"], reference["sign"] or ""
        value = environment.get(name) or above.get(name, environment.get(name, Unset(name)))
        if value and isinstance(value, str):
            return value
        if sign.endswith("-"):
            return reference["fallback"]
        if isinstance(value, Unset):
            lacking.append(value)
        else:
            (lacking if sign else empty).append(Unset(name))
        return ""

    expanded = _REFERENCE.sub(substitute, text)
    # A part, such as a password, may be empty. An empty whole would give way to the default.
    if not expanded.strip():
        lacking += empty
    return lacking[0] if lacking else expanded
