"""Adds settings to pyproject.toml, and keeps its comments, order, encoding and line endings."""

import codecs
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from forj.codegen.config.project import PYPROJECT
from forj.codegen.config.toml_positions import end_of_nearest_table
from forj.codegen.scaffold.draft import Draft
from forj.core.errors import ConfigError

# These codecs leave a BOM in the text.
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def add_settings(draft: Draft, keys: Sequence[str], settings: Mapping[str, object]) -> None:
    """Put `settings` in the table at `keys`. The table and the file may be new."""
    path = draft.root / PYPROJECT
    data = path.read_bytes() if path.exists() else b""
    encoding = _ENCODINGS.get(data[:2], "utf-8")
    text = data.decode(encoding)
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    endings = set(re.findall("\r\n?|\n", text))
    newline = endings.pop() if len(endings) == 1 else "\n"  # mixed ones stay as they are
    edited = _edit(text.removeprefix(bom).replace(newline, "\n"), keys, settings)
    draft.write(path, (bom + edited.replace("\n", newline)).encode(encoding))


def _edit(text: str, keys: Sequence[str], settings: Mapping[str, object]) -> str:
    """Try each way of adding the settings, and take the first that parses as intended.

    Which one works depends on how the file writes its tables: with headers, dotted keys or inline.
    """
    expected = tomllib.loads(text)
    _descend(expected, keys).update(settings)
    header, values = f"[{'.'.join(keys)}]\n", tomlkit.dumps(settings)
    for edited in (
        _add_table(text, keys, header + values),
        text.replace(header, header + values, 1),
        _add_inline(text, keys, settings),
    ):
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(edited) == expected:
                return edited
    raise ConfigError(
        f"cannot edit {PYPROJECT} safely; add this, then run `forj generate`:\n{header}{values}"
    )


def _add_table(text: str, keys: Sequence[str], table: str) -> str:
    """Insert a table as text. tomlkit would put it between the next table and its comment."""
    end = end_of_nearest_table(keys, text)
    before, after = text[:end], text[end:]
    while before and not before.endswith("\n\n"):
        before += "\n"
    return before + table + after


def _add_inline(text: str, keys: Sequence[str], settings: Mapping[str, object]) -> str:
    try:
        document = tomlkit.parse(text)
        table: Any = document
        for key in keys:
            if key not in table:
                table[key] = tomlkit.inline_table()
            table = table[key]
        table.update(settings)
        return document.as_string()
    except (TOMLKitError, ValueError):
        return text


def _descend(table: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    for key in keys:
        table = table.setdefault(key, {})
    return table
