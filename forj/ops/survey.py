"""Asking several queues at once, so that one which is away hides and delays no other."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from forj.core.errors import ForjError, InvalidOption, QueueUnavailable
from forj.drivers.browsing import Page
from forj.queues.manager import Queue
from forj.queues.store import patiently

T = TypeVar("T")


class Survey(NamedTuple, Generic[T]):
    """Both are by queue."""

    found: dict[str, T]
    unreachable: dict[str, str]


def survey(queues: Sequence[Queue], read: Callable[[Queue], T]) -> Survey[T]:
    """Raises `QueueUnavailable` only if none answers."""
    with ThreadPoolExecutor(len(queues) or 1, "forj-survey") as threads:
        answers = {queue.name: threads.submit(read, queue) for queue in queues}
    found, unreachable = {}, {}
    for name, answer in answers.items():
        try:
            found[name] = answer.result()
        except InvalidOption:  # the question is at fault, not the queue
            raise
        except ForjError as error:
            unreachable[name] = str(error)
    if unreachable and not found:
        raise QueueUnavailable("\n".join(dict.fromkeys(unreachable.values())))
    return Survey(found, unreachable)


def pages(read: Callable[[str | None], Page[T]]) -> Iterator[Page[T]]:
    cursor = None
    while True:
        yield (page := patiently(partial(read, cursor)))
        if (cursor := page.cursor) is None:
            return


def first(read: Callable[[str | None], Page[T]], count: int) -> tuple[list[T], bool]:
    """The pages of a walk until they hold `count` items, and whether it has more."""
    items: list[T] = []
    for page in pages(read):
        items += page.items
        if len(items) >= count:
            return items, page.cursor is not None
    return items, False
