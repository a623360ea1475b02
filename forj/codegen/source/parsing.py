"""Turns a file's bytes into a syntax tree.

The standard parser is several times quicker than libcst, but knows only its own Python's syntax.
Where it fails, libcst (from the `tools` extra) rewrites what is newer, and it tries again.
"""

import ast
import re
import sys
from importlib.util import decode_source, find_spec

from forj.codegen.diagnostics import BuildFailed, Diagnostic, Site
from forj.codegen.source.syntax import parse_quietly
from forj.core.extras import install_command

# Matches a line that may use syntax from Python 3.12 or later: a `type` statement, type parameters,
# an f-string or a t-string, or `except A, B:`.
_NEWER_SYNTAX = re.compile(
    r"""\btype \w|\b(def|class) \w+\[|\b[rR]?[fFtT][rR]?["']|\bexcept\b.*,"""
)


def decode(data: bytes, path: str) -> str:
    """Decode as Python does: by the BOM or coding line, with any kind of line ending."""
    try:
        return decode_source(data)
    except (SyntaxError, UnicodeError, LookupError) as error:
        message = f"cannot decode this file: {error}"
        raise Diagnostic(Site(path), "syntax-error", message, "save it as UTF-8") from None


def parse(source: str, path: str) -> ast.Module:
    """Raises a `Diagnostic` for a broken file, and `BuildFailed` if it takes libcst to tell."""
    try:
        try:
            return parse_quietly(source)
        except SyntaxError as error:
            return parse_quietly(_rewrite_newer_syntax(source, path, error))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise _unreadable(error, path) from None


def _rewrite_newer_syntax(source: str, path: str, error: SyntaxError) -> str:
    if error.msg.startswith("too many"):  # nesting that could overflow libcst's stack
        raise error
    may_be_newer = error.msg.startswith("f-string") or bool(_NEWER_SYNTAX.search(error.text or ""))
    if find_spec("libcst"):
        from forj.codegen.source.newer_syntax import rewrite

        return rewrite(source, error, may_be_newer)
    if not may_be_newer:
        raise error
    diagnostic = _unreadable(error, path)
    diagnostic.help = (
        f"correct the file; or, if its syntax is newer than Python 3.{sys.version_info.minor}, "
        f"forj needs its tools extra to read it; run: {install_command('tools')}"
    )
    # This ends the run. Some callers pass over a file that raises a `Diagnostic`, taking it to be
    # broken, and this one may be a sound file that declares jobs.
    raise BuildFailed([diagnostic])


def _unreadable(error: Exception, path: str) -> Diagnostic:
    site, message = Site(path), f"cannot parse this file: {error}"
    if isinstance(error, RecursionError | MemoryError):
        message = "this file is nested too deeply to parse"
    elif isinstance(error, SyntaxError):
        site, message = Site(path, error.lineno or 1, error.offset or 1), error.msg
    help = "correct the file, or list it under exclude in [tool.forj]"
    return Diagnostic(site, "syntax-error", message, help)
