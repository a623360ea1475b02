"""The results of a batch's members, which are kept with the batch and not with their jobs.

They are key-value entries in the batch's home. A page holds those of 100 members, as
`{job's name: {member's number: result}}`. A long result has an entry of its own, and is null in its
page. A result of None is not stored at all.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from forj.core.records import Status, compact_json
from forj.drivers.protocol.kv import Swap
from forj.queues.batch_states import Ending
from forj.queues.manager import Queue
from forj.queues.store import with_retries

T_co = TypeVar("T_co", covariant=True)

_Page = dict[str, dict[str, str | None]]

_PAGE_MEMBERS = 100
_LONGEST_IN_PAGE = 1_000  # bytes
_READ_TOGETHER = 10  # members, whose results may all be long


class Results(Generic[T_co]):
    """The results of a batch's members, in the members' order.

    The job that is a batch's `then` gets them through a parameter of this type. They are read a
    page at a time, so memory stays flat, and they can be read more than once.

    Example:
        ```python
        @forj.job("exports:combine")
        def combine(payload: Export, parts: forj.Results[Part]) -> int:
            return sum(part.rows for part in parts)
        ```

    In an `async def` handler, `async for` reads them without blocking the event loop. To call a
    handler from a test, pass `forj.Results([first, second])`.
    """

    def __init__(self, values: Iterable[T_co] = ()) -> None:
        known = list(values)
        self._count = len(known)
        self._pages: Callable[[], Iterator[list[T_co]]] = lambda: iter([known])

    def __repr__(self) -> str:
        return f"<Results of {self._count} members>"

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T_co]:
        for page in self._pages():
            yield from page

    async def __aiter__(self) -> AsyncIterator[T_co]:
        pages = self._pages()
        while (page := await asyncio.to_thread(next, pages, None)) is not None:
            for value in page:
                yield value


def paged_results(count: int, pages: Callable[[], Iterator[list[Any]]]) -> Results[Any]:
    results = Results[Any]()
    results._count, results._pages = count, pages
    return results


class ResultPages:
    """One batch's stored results. Its methods block."""

    def __init__(self, home: Queue, batch_key: str) -> None:
        self._home = home
        self._prefix = f"batch/{batch_key}"

    def additions(self, endings: Sequence[Ending]) -> list[Swap]:
        """The changes that store these results, apart from any that are stored already."""
        by_page: dict[str, list[Ending]] = {}
        for ending in endings:
            if ending.status is Status.Succeeded and ending.result not in (b"", b"null"):
                by_page.setdefault(self._page_key(ending.member), []).append(ending)
        swaps = []
        for key, old in zip(by_page, self._read(list(by_page)), strict=True):
            page: _Page = json.loads(old or "{}")
            for member, _, name, result in by_page[key]:
                results = page.setdefault(name, {})
                if len(result) <= _LONGEST_IN_PAGE:
                    results[str(member)] = result.decode()
                elif str(member) not in results:
                    results[str(member)] = None
                    swaps.append(Swap(self._own_key(member), None, result.decode()))
            swaps.append(Swap(key, old, compact_json(page)))
        return swaps

    def read(self, total: int) -> Iterator[list[Ending]]:
        """Every member's ending, a few at a time. One whose result was None has no name."""
        for first in range(1, total + 1, _PAGE_MEMBERS):
            stored = _by_member(self._read([self._page_key(first)])[0])
            members = range(first, min(first + _PAGE_MEMBERS, total + 1))
            has_long = any(text is None for _, text in stored.values())
            size = _READ_TOGETHER if has_long else _PAGE_MEMBERS
            for start in range(0, len(members), size):
                yield self._endings(members[start : start + size], stored)

    def delete(self, total: int) -> None:
        """Safe to repeat: a page goes after the entries that it leads to."""
        for first in range(1, total + 1, _PAGE_MEMBERS):
            key = self._page_key(first)
            (page,) = self._read([key])
            if page is None:
                continue
            long = [self._own_key(n) for n, (_, text) in _by_member(page).items() if text is None]
            for start in range(0, len(long), _READ_TOGETHER):
                keys = long[start : start + _READ_TOGETHER]
                self._remove(keys, self._read(keys))
            self._remove([key], [page])

    def _endings(self, members: range, stored: dict[int, tuple[str, str | None]]) -> list[Ending]:
        found = {member: stored.get(member, ("", "null")) for member in members}
        long = [member for member, (_, text) in found.items() if text is None]
        own = dict(zip(long, self._read([self._own_key(n) for n in long]), strict=True))
        return [
            Ending(member, Status.Succeeded, name, (text or own[member] or "").encode())
            for member, (name, text) in found.items()
        ]

    def _remove(self, keys: list[str], values: list[str | None]) -> None:
        swaps = [Swap(*old, None, is_durable=False) for old in zip(keys, values, strict=True)]
        with_retries(self._home.kv.swap_many, swaps)

    def _read(self, keys: list[str]) -> list[str | None]:
        return with_retries(self._home.kv.get_many, keys).values if keys else []

    def _page_key(self, member: int) -> str:
        return f"{self._prefix}/results/{(member - 1) // _PAGE_MEMBERS}"

    def _own_key(self, member: int) -> str:
        return f"{self._prefix}/result/{member}"


def _by_member(text: str | None) -> dict[int, tuple[str, str | None]]:
    """A page, as each member's job's name and its result."""
    page: _Page = json.loads(text or "{}")
    return {int(n): (name, each) for name, results in page.items() for n, each in results.items()}
