"""Lays out Python as ruff's formatter would, so that formatting a project changes no wiring."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from forj.core.text import printable

WIDTH = 88  # the formatter's default; a trailing comma keeps the layout at any greater width

Code: TypeAlias = "str | Group"


@dataclass(frozen=True)
class Group:
    """Items in brackets: on one line where they fit, and otherwise one a line."""

    opening: str
    items: Sequence[Code]
    closing: str = ")"
    is_tuple: bool = False
    is_tall: bool = False  # one a line even where they would fit, so that changes merge


def call(function: str, *arguments: Code, is_tall: bool = False) -> Group:
    return Group(f"{function}(", arguments, is_tall=is_tall)


def tuple_of(items: Sequence[Code]) -> Group:
    return Group("(", items, is_tuple=True)


def prefixed(prefix: str, code: Code) -> Code:
    if isinstance(code, str):
        return prefix + code
    return replace(code, opening=prefix + code.opening)


def lay_out(code: Code, indent: int = 0, suffix: str = "") -> str:
    """The code as text, for a place `indent` spaces in. The first line is not indented."""
    if isinstance(code, str):
        return code + suffix
    line = flat(code)
    if line and (not code.items or indent + width(line + suffix) <= WIDTH):
        return line + suffix
    inner = indent + 4
    lines = [" " * inner + lay_out(item, inner, ",") for item in code.items]
    return "\n".join([code.opening, *lines, " " * indent + code.closing + suffix])


def flat(code: Code) -> str | None:
    """The code on one line, or None if it must take several."""
    if isinstance(code, str):
        return code
    items = [flat(item) for item in code.items]
    if None in items or (code.is_tall and items):
        return None
    comma = "," if code.is_tuple and len(items) == 1 else ""
    return f"{code.opening}{', '.join(filter(None, items))}{comma}{code.closing}"


def pin_long_statements(source: str) -> str:
    """Add `# fmt: skip` to statements that are still too wide.

    The formatter would break them in a way that depends on each project's line length.
    """
    lines = source.split("\n")
    depth, is_long, is_import, in_docstring = 0, False, False, False
    for index, line in enumerate(lines):
        code = line.lstrip()
        if in_docstring or code.startswith('"""'):
            if code.count('"""') == 1:
                in_docstring = not in_docstring
            continue
        if depth == 0:
            is_import = code.startswith(("from ", "import "))
        is_long |= not is_import and width(line) > WIDTH
        if code.endswith(("(", "[", "{")):
            depth += 1
        if code.startswith((")", "]", "}")):
            depth -= 1
        if is_long and depth == 0:
            lines[index] += "  # fmt: skip"
            is_long = False
    return "\n".join(lines)


def width(text: str) -> int:
    """The columns that text takes. East Asian characters take two."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def docstring(text: str, indent: int) -> str:
    """Any text as a docstring that is `indent` spaces in."""
    # Escapes stay visible text: Python 3.13 refuses a docstring that holds a lone surrogate.
    escaped = printable(text, keep="\n").replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    margin = " " * indent
    body = "\n".join((margin + line).rstrip() for line in escaped.split("\n")).lstrip()
    if body.startswith('"'):
        body = f" {body}"
    return f'"""{body}\n{margin}"""' if "\n" in body else f'"""{body}"""'
