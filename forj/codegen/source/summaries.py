"""Summarises a module, so that the scan can tell whether it may declare anything."""

import ast
import re
from collections.abc import Iterable
from typing import NamedTuple

from forj.codegen.config.project import top_level
from forj.codegen.source.files import digest
from forj.codegen.source.modules import Module
from forj.codegen.source.syntax import callee, dotted_name, statements_within
from forj.core.signatures import Definition

_DOTTED = re.compile(r"\b(\w++)(?:\s*+\.\s*+(\w++))++")  # captures the first and last parts
_DECORATOR = re.compile(rb"(?:^|[\r\n])(?:\xef\xbb\xbf)?[ \t\f]*@")


class Summary(NamedTuple):
    """It holds only lists and text, so that it can be cached as JSON."""

    mentions: list[str]  # the last part of every name that may come from another module
    renames: list[list[str]]  # [new, old], from `import old as new`, `new = old` and presets
    decorators: list[list[str]]  # [module, name], for those that are defined elsewhere
    outline: str  # a digest of all but the bodies of plain functions
    plain: list[list[int]]  # the start and the stop of the lines of each such body


def summarize(module: Module) -> Summary:
    imported: set[str] = set()
    renames: set[tuple[str, str]] = set()
    decorators: set[tuple[str, ...]] = set()
    for statement in statements_within(module.tree.body):
        if isinstance(statement, Definition):
            decorators.update(dotted_name(callee(node)) for node in statement.decorator_list)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                imported.add(alias.asname or top_level(alias.name))
                if alias.asname:
                    renames.add((alias.asname, alias.name))
    for name, bindings in module.history.items():
        for binding in bindings:
            if other := binding.alias_of or binding.partial_of:
                imported.add(name)
                renames.add((name, other[-1]))

    mentions = imported | {part for parts in decorators for part in parts}
    mentions |= {last for first, last in _DOTTED.findall(module.source) if first in imported}
    if module.star_imports:
        mentions.update(re.findall(r"\w+", module.source))
    origins = {origin for parts in decorators if parts for origin in module.origins(parts)}
    return Summary(
        mentions=sorted(mentions),
        renames=sorted(map(list, renames)),
        decorators=sorted(map(list, origins)),
        outline=outline_of(module),
        plain=[[span.start, span.stop] for span in module.dropped],
    )


def outline_of(module: Module) -> str:
    return digest(module.outline.encode(errors="surrogatepass"))


def may_declare(data: bytes) -> bool:
    """Whether a file mentions forj or has any decorator, which may be forj's under another name."""
    return b"forj" in data or (b"@" in data and _DECORATOR.search(data) is not None)


def is_bystander(data: bytes, decorator_names: Iterable[str]) -> bool:
    """Whether the text alone shows that a file neither uses nor renames a decorator of forj's."""
    if may_declare(data) or not data.isascii():  # outside ASCII, a name has many spellings
        return False
    return not any(name.encode() in data for name in decorator_names)
