"""The last lines that an attempt wrote to `ctx.log`, to be stored with it."""

import itertools
from collections import deque

from forj.core.bounds import MAX_LOG_BYTES, MAX_LOG_LINE_LENGTH, MAX_LOG_LINES
from forj.core.durations import now_millis
from forj.core.records import StoredLine, compact_json
from forj.core.text import shorten

_NOTICE_BYTES = 100  # room for the line that says how many were dropped


class Capture:
    """Keeps an attempt's most recent log lines.

    It takes no lock: a timeout can interrupt a handler's thread anywhere, even while it holds one.
    """

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._lines: deque[tuple[int, StoredLine]] = deque(maxlen=MAX_LOG_LINES)

    def add(self, level: str, message: str) -> None:
        line = (now_millis(), level, shorten(message, MAX_LOG_LINE_LENGTH))
        self._lines.append((next(self._numbers), line))

    def lines(self) -> list[StoredLine]:
        """As many as fit, oldest first. The last are kept, since they explain a failure."""
        numbered = self._lines.copy()
        kept: list[StoredLine] = []
        room = MAX_LOG_BYTES - _NOTICE_BYTES
        for _, line in reversed(numbered):
            room -= len(compact_json(line)) + 1
            if room < 0:
                break
            kept.append(line)
        dropped = max((number for number, _ in numbered), default=0) - len(kept)
        if dropped:
            when = numbered[-len(kept)][1][0]
            kept.append((when, "warning", f"[{dropped:,} earlier line(s) were not kept]"))
        return kept[::-1]
