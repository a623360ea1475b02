"""Refuses the clauses that the SQL engine parses and then ignores, which would give wrong rows."""

import re

from forj.core.errors import QueryError

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?(?:\*/|\Z)""", re.DOTALL)
_SAMPLE_HINT = "use LIMIT, or WHERE random() < 0.1"
_IGNORED = {
    "TABLESAMPLE": (r"tablesample\b", _SAMPLE_HINT),
    # Not the name of a column or of a subquery.
    "SAMPLE": (r"sample(?: ?\( ?\.?\d| \.?\d| (?:bernoulli|system|row|block)\b)", _SAMPLE_HINT),
    "PREWHERE": (r"prewhere\b", "use WHERE"),
    "CONNECT BY": (r"connect by\b", "use WITH RECURSIVE"),
    "PARTITION": (r"partition ?\(", "use WHERE"),
}


def refuse_ignored_clauses(sql: str) -> None:
    words = " ".join(_QUOTED.sub(" ", sql).lower().split())
    for clause, (pattern, hint) in _IGNORED.items():
        if re.search(rf"(?<![\w.]){pattern}", words):
            raise QueryError(f"{clause} is not supported; {hint}")
