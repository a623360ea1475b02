"""Reads a project's `.env` file, without changing the environment."""

import io
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from forj.core.errors import ConfigError
from forj.core.text import decode_file

_LINE = re.compile(r"^(?P<prefix>[ \t]*(?:export[ \t]+)?+'?)(?P<rest>\w.*)", re.MULTILINE)
_TAG = re.compile(r"\0\d+\0")
# ${NAME}, ${NAME:-fallback} or ${NAME:?message}, with or without the colon.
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
    """The file's values, with `${NAME}` expanded; none if there is no file.

    Other programs share the file, so a line that cannot be read is an error only if it `is_ours`.
    """
    values: dict[str, str | Unset] = {}
    if path.is_file():
        for name, text in _assignments(path, is_ours):
            values[name] = _expand(text, environment, values)
    return values


def _assignments(path: Path, is_ours: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Each name and its unexpanded value, in the file's order.

    python-dotenv returns a plain dict: it skips the lines that it cannot parse, and keeps only the
    last of a repeated name. So each line is tagged with its position first. That makes every name
    distinct, and a line whose tag does not come back is one that was skipped.
    """
    try:
        text = decode_file(path.read_bytes())
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot read {path}: {error}; it must be readable UTF-8") from None
    tagged = _LINE.sub(lambda line: line["prefix"] + _tag(line) + line["rest"], text)
    assigned = {name: value for name, value in _parse(tagged).items() if value is not None}
    parsed = "".join([*assigned, *assigned.values()])  # a quoted value may hold several lines
    for line in _LINE.finditer(text):
        if is_ours(line["rest"]) and _tag(line) not in parsed:
            number = text.count("\n", 0, line.start()) + 1
            raise ConfigError(
                f"{path}:{number}: cannot read this line; write it as NAME=value, "
                "and close any quote on or above it"
            )
    for name, value in assigned.items():
        yield _TAG.sub("", name), _TAG.sub("", value)


def _tag(line: re.Match[str]) -> str:
    return f"\0{line.start()}\0"


def _parse(text: str) -> dict[str, str | None]:
    from dotenv import dotenv_values

    # It would log a warning, on every command, for each bad line of another program's.
    logger = logging.getLogger("dotenv")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return dotenv_values(stream=io.StringIO(text), interpolate=False)
    finally:
        logger.setLevel(level)


def _expand(
    text: str, environment: Mapping[str, str], above: Mapping[str, str | Unset]
) -> str | Unset:
    """Expand `${NAME}`. python-dotenv's own way silently puts in nothing for an unset variable."""
    lacking: list[Unset] = []
    empty: list[Unset] = []

    def substitute(reference: re.Match[str]) -> str:
        name, sign = reference["name"], reference["sign"] or ""
        value = environment.get(name, Unset(name))
        if not environment.get(name):
            value = above.get(name, value)
        if value and isinstance(value, str):
            return value
        if sign.endswith("-"):
            return reference["fallback"]
        if isinstance(value, Unset):
            lacking.append(value)
        elif sign:  # `?` says that it is required
            lacking.append(Unset(name))
        else:
            empty.append(Unset(name))
        return ""

    expanded = _REFERENCE.sub(substitute, text)
    # Part of a value, such as a password, may be empty. If the whole is, the setting would quietly
    # fall back to its default.
    if not expanded.strip():
        lacking += empty
    return lacking[0] if lacking else expanded
