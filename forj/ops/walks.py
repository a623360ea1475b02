"""A page of the jobs on several paths, merged into one order, and perhaps searched.

Its cursor holds a place on each path, so a page costs the same however far into the list it is.
"""

import base64
import heapq
import json
import math
import time
import zlib
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

from forj.core.errors import ForjError, InvalidOption
from forj.core.records import compact_json
from forj.drivers.protocol.inspection import Page, Part, Path, Row
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.queues.manager import Queue
from forj.queues.store import with_retries

_BAD_CURSOR = "the cursor is damaged, or belongs to another list or other filters; begin without it"
_LOOK_AHEAD = 0.25  # seconds spent on learning whether a full page is the last

# By source, and then by the number of each of its paths that has more: a driver's cursor.
_Places: TypeAlias = dict[str, dict[str, str | None]]


class Found(NamedTuple):
    source: str
    row: Row
    now: int


class Walked(NamedTuple):
    found: list[Found]
    cursor: str | None  # of the next page, if there may be one
    is_cut_short: bool  # whether the search paused before the page was full
    examined: int


class Walk:
    """Open each source, and then take one page.

    A source that is not opened, as when its store is down, keeps its place in the cursor.
    `subject` is whatever chose the paths, so that another list's cursor is refused.
    """

    def __init__(self, subject: object, parts: Collection[Part], cursor: str | None) -> None:
        self._subject, self._parts = subject, parts
        self._places = _decode(cursor, subject) if cursor else {}
        self._readers: dict[str, list[_Reader]] = {}

    def open(self, source: str, queue: Queue, paths: Sequence[Path]) -> None:
        """Several threads may each open a source at once."""
        numbered = {str(number): path for number, path in enumerate(paths)}
        places = self._places.get(source, dict.fromkeys(numbered)) if paths else {}
        try:
            self._readers[source] = [
                _Reader(source, number, queue, numbered[number], self._parts, place)
                for number, place in places.items()
            ]
        except Exception as error:
            if isinstance(error, ForjError) or not self._places:
                raise
            # Only a driver can judge its cursors, and the queue may have moved to another since.
            raise InvalidOption(_BAD_CURSOR) from error

    def page(
        self,
        limit: int,
        *,
        keeps: Callable[[Found], bool],
        order: Callable[[Row], int] = lambda row: 0,
        first: str | None = None,
        patience: float = math.inf,
        most_examined: float = math.inf,
    ) -> Walked:
        """The next `limit` jobs that `keeps` accepts. The source `first` comes before all others.

        The search pauses after `patience` seconds, or after `most_examined` jobs.
        """
        readers = [reader for _, some in sorted(self._readers.items()) for reader in some]

        def turn(index: int) -> tuple[bool, int, int]:
            return readers[index].source != first, order(readers[index].rows[0]), index

        turns = sorted(turn(index) for index, reader in enumerate(readers) if reader.rows)
        page: list[Found] = []
        give_up_at, examined = time.monotonic() + patience, 0
        while turns and examined < most_examined:
            if examined and time.monotonic() >= give_up_at:
                break
            reader = readers[index := heapq.heappop(turns)[-1]]
            found = Found(reader.source, reader.rows[0], reader.now)
            if keeps(found):
                if len(page) == limit:
                    break
                page.append(found)
                if len(page) == limit:
                    give_up_at = time.monotonic() + _LOOK_AHEAD
            examined += 1
            reader.drop_first()
            if reader.rows:
                heapq.heappush(turns, turn(index))
        cursor = self._cursor()
        return Walked(page, cursor, cursor is not None and len(page) < limit, examined)

    def _cursor(self) -> str | None:
        places = {
            source: {reader.number: reader.cursor() for reader in readers if reader.rows}
            for source, readers in self._readers.items()
        }
        return _encode(self._places | places, self._subject) if any(places.values()) else None


class _Reader:
    """The jobs on one path, read ahead in pages that grow. `rows` is empty only at the end."""

    def __init__(
        self,
        source: str,
        number: str,
        queue: Queue,
        path: Path,
        parts: Collection[Part],
        cursor: str | None,
    ) -> None:
        self.source, self.number = source, number
        self._browse = partial(queue.inspector.browse, path)
        self._parts = parts
        # One job first: a page that starts at no cursor would shift whenever a new job arrived.
        self._size = 1
        self._load(cursor)

    def drop_first(self) -> None:
        self.rows.popleft()
        if not self.rows and self._page.cursor:
            self._size = min(self._size * 16, CHUNK_SIZE)
            self._load(self._page.cursor)

    def cursor(self) -> str | None:
        """The one that leads to the first of `rows`."""
        taken = len(self._page.items) - len(self.rows)
        return (taken and self._read((), self._start, taken).cursor) or self._start

    def _load(self, cursor: str | None) -> None:
        while not (page := self._read(self._parts, cursor, self._size)).items and page.cursor:
            cursor = page.cursor
        self._start, self._page = cursor, page
        self.rows, self.now = deque(page.items), page.now

    def _read(self, parts: Collection[Part], cursor: str | None, size: int) -> Page[Row]:
        return with_retries(self._browse, parts, cursor, size)


def _checksum(text: str, subject: object) -> str:
    return f"{zlib.crc32(ascii((text, subject)).encode()):08x}"


def _encode(places: _Places, subject: object) -> str:
    text = base64.urlsafe_b64encode(compact_json(places).encode()).decode()
    return _checksum(text, subject) + text


def _decode(cursor: str, subject: object) -> _Places:
    if cursor[:8] == _checksum(cursor[8:], subject):
        with suppress(ValueError, TypeError):
            return dict(json.loads(base64.urlsafe_b64decode(cursor[8:])))
    raise InvalidOption(_BAD_CURSOR)
