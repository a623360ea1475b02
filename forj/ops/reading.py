"""Reading from the stores: from several queues at once."""

from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from forj.core.errors import ForjError, InvalidOption, QueueUnavailable, exit_status
from forj.core.records import JobRecord
from forj.queues.manager import Queue
from forj.queues.store import with_retries

T = TypeVar("T")
Place = tuple[str, str]  # a queue's name, and a job's id


def ask_each(
    queues: Sequence[Queue], read: Callable[[Queue], T], *, only_outages: bool = False
) -> tuple[dict[str, T], dict[str, str]]:
    """Call `read` on all the queues at once, so that one which is down hides or delays no other.

    Returns the answers by queue, and why each of the others gave none. Raises `QueueUnavailable`
    only if none answers. With `only_outages`, it also raises any error that waiting cannot mend.
    """
    found, errors = try_each(queues, read)
    for error in errors.values():
        if only_outages and exit_status(error) == 2:
            raise error
    unreachable = {name: str(error) for name, error in errors.items()}
    if unreachable and not found:
        raise QueueUnavailable("\n".join(dict.fromkeys(unreachable.values())))
    return found, unreachable


def try_each(
    queues: Sequence[Queue], read: Callable[[Queue], T]
) -> tuple[dict[str, T], dict[str, ForjError]]:
    """As `ask_each`, but it returns the errors themselves, even if no queue answers."""
    with ThreadPoolExecutor(len(queues) or 1, "forj-ops") as threads:
        answers = {queue.name: threads.submit(read, queue) for queue in queues}
    found, errors = {}, {}
    for name, answer in answers.items():
        try:
            found[name] = answer.result()
        except InvalidOption:  # the question is at fault, not the queue
            raise
        except ForjError as error:
            errors[name] = error
    return found, errors


def records_of(queues: Iterable[Queue], places: Collection[Place]) -> dict[Place, JobRecord]:
    """The jobs at these places, in the same order, without those that have gone."""
    found = {}
    for queue in queues:
        ids = [job_id for name, job_id in places if name == queue.name]
        for record in filter(None, with_retries(queue.inspector.fetch, ids)):
            found[queue.name, record.id] = record
    return {place: found[place] for place in places if place in found}
