"""What a failed job is counted under. `redis/lua/lib/failures.lua` follows the same rules.

A cause is the job's name, the error's type, and where it was raised. A message is a cause and the
error's whole text. Where no type was recorded, as in format 1 or when a store fails a job itself,
the text before the first colon stands for it.

The texts are taken as they are stored, with their JSON escapes, since neither Lua nor Postgres can
decode all that an error may hold. Postgres's migration to format 2 makes the same keys in SQL.
"""

import hashlib
import re
from functools import lru_cache


@lru_cache(maxsize=1)  # SQLite's migration asks for each of the two in turn
def failure_keys(name: str, history: str) -> tuple[str, str]:
    """The keys of a failed job's cause and of its message."""
    last_line = history[:-1].rpartition("\n")[2]
    error = _text_of("error", last_line)
    error_type = _text_of("error_type", last_line) or error.partition(":")[0]
    cause = _digest(name, error_type, _text_of("raised_in", last_line))
    return cause, _digest(cause, error)


def _text_of(field: str, line: str) -> str:
    found = re.search(rf'"{field}": ?"([^"\\]*(?:\\.[^"\\]*)*)', line)
    return found[1] if found else ""


def _digest(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
