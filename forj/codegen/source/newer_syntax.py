"""Rewrites syntax that is newer than the running Python. Only this module imports libcst.

The result is parsed and never run, so it need only keep the declarations and the line numbers.
"""

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from forj.codegen.source.syntax import TYPE_STATEMENT, parse_quietly


class _Edits(cst.CSTVisitor):
    """Collects a (start, end, replacement) for each piece of newer syntax."""

    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, source: str) -> None:
        self.edits: list[tuple[int, int, str]] = []
        self._source = source
        self._caught: list[cst.BaseExpression | None] = []
        self._line_starts = [0]
        for line in source.split("\n"):
            self._line_starts.append(self._line_starts[-1] + len(line) + 1)

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.FormattedString | cst.TemplatedString):
            start, end = self._span(node)
            # Keep a string that this Python can read, since it may be an option's value.
            if not _can_parse(self._source[start:end]):
                self._replace(start, end, 'f""')
            return False
        if isinstance(node, cst.TypeAlias):
            parameters = node.type_parameters.params if node.type_parameters else ()
            names = "".join(f"{parameter.param.name.value}," for parameter in parameters)
            last = node.type_parameters or node.name
            head = f"{node.name.value}: {TYPE_STATEMENT}[{names or '()'}]"
            self._replace(self._span(node)[0], self._span(last)[1], head)
        elif isinstance(node, cst.FunctionDef | cst.ClassDef) and node.type_parameters:
            self._replace(*self._span(node.type_parameters), "")
        elif isinstance(node, cst.Tuple) and node in self._caught:
            self._replace(*self._span(node), "_")  # `except A, B:`, which is new in 3.14
            return False
        elif isinstance(node, cst.ExceptHandler | cst.ExceptStarHandler):
            self._caught = [node.type]
        return not isinstance(node, cst.TypeParameters)

    def _span(self, node: cst.CSTNode) -> tuple[int, int]:
        """Where a node starts and ends, as offsets in the source."""
        span = self.get_metadata(PositionProvider, node)
        start, end = (self._line_starts[at.line - 1] + at.column for at in (span.start, span.end))
        return start, end

    def _replace(self, start: int, end: int, text: str) -> None:
        """Pad the replacement, so that the code after it keeps its line and column."""
        *above, last = self._source[start:end].split("\n")
        padded = text.ljust(len(last))
        if above:
            padded = text + " \\\n" * len(above) + " " * len(last)
        self.edits.append((start, end, padded))


def _can_parse(expression: str) -> bool:
    try:
        parse_quietly(f"({expression})")
    except SyntaxError:
        return False
    return True


def rewrite(source: str, error: SyntaxError, may_be_newer: bool) -> str:
    """The source in older syntax, or a `SyntaxError` if it is broken in any Python.

    `error` is the standard parser's, and `may_be_newer` says whether it points at newer syntax.
    """
    visitor = _Edits(source)
    try:
        MetadataWrapper(cst.parse_module(source), unsafe_skip_copy=True).visit(visitor)
    except cst.ParserSyntaxError as later:
        # The standard parser's error is the more exact, unless it only tripped on newer syntax
        # and the real mistake is further down.
        if may_be_newer and later.raw_line > (error.lineno or 0):
            raise SyntaxError("invalid syntax", ("", later.raw_line, 1, "")) from None
        raise error from None
    except Exception:
        raise error from None
    pieces, position = [], 0
    for start, end, text in sorted(visitor.edits):
        pieces += [source[position:start], text]
        position = end
    return "".join(pieces) + source[position:]
