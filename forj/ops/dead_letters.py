"""A message queue's dead letters: pages of them, a search, and sending back or deleting some."""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from forj.core.bounds import check_count, check_key
from forj.drivers.protocol.inspection import ById, InState, Latest, Path
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.messages import QueueMessage
from forj.messages.broker import Broker
from forj.messages.groups import Group
from forj.ops.messages import messages_of
from forj.ops.walks import Found, Walk, Walked
from forj.queues.settings import Settings
from forj.queues.store import with_retries

_MESSAGE_ID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Changed(NamedTuple):
    messages: int  # one that is dead in two groups counts twice
    missing: list[str]  # the ids that no dead letter has


class DeadLetters:
    """Those of one consumer group, or of all of a queue's. Their secrets are masked."""

    def __init__(self, settings: Settings, queue: str, group: str | None) -> None:
        client = messages_of(settings)
        self._broker: Broker = client._broker
        self._queue = queue
        groups = self._broker.groups(client._address(queue, group))
        self._groups = {each.tag: each for each in groups if each.definition.keeps_dead}

    def page(
        self,
        limit: int,
        after: str | None = None,
        search: str | None = None,
        *,
        newest_first: bool = False,
        patience: float = math.inf,
    ) -> dict[str, Any]:
        """By the time of death. `next` is the `after` of the next page, or None.

        `search` is looked for in the id, the error, the headers and the body, in any case. If that
        takes more than `patience` seconds, the page `is_cut_short`.
        """
        limit, text = check_count(limit, "count", 1, CHUNK_SIZE), (search or "").strip().casefold()
        for group in self._groups.values():
            group.advance_to_read()

        def read(path: Path, after: str | None) -> Walked:
            walk = Walk((self._queue, path, *self._groups), ("header", "payload", "history"), after)
            for tag, group in self._groups.items():
                walk.open(tag, group.queue, [path])
            return walk.page(
                limit,
                order=lambda row: -row.changed_at if newest_first else row.changed_at,
                keeps=lambda found: self._matches(found, text),
                patience=patience,
            )

        # An id has an index. But a body may hold one too, so a miss goes on to the full search.
        walked = read(ById((text,)), None) if _MESSAGE_ID.fullmatch(text) and not after else None
        if walked is None or not walked.found or walked.cursor:
            walked = read(Latest("failed") if newest_first else InState("failed"), after)
        return {
            "dead": [self._message(found) for found in walked.found],
            "next": walked.cursor,
            "is_cut_short": walked.is_cut_short,
            "examined": walked.examined,
        }

    def redrive(self, ids: Sequence[str]) -> Changed:
        return self._change(ids, lambda group, some: with_retries(group.queue.jobs.retry, some))

    def delete(self, ids: Sequence[str]) -> Changed:
        return self._change(
            ids, lambda group, some: with_retries(group.queue.jobs.delete, some, ["failed"])
        )

    def _change(
        self, ids: Sequence[str], change: Callable[[Group, list[str]], list[str]]
    ) -> Changed:
        wanted = list(dict.fromkeys(check_key(each.strip(), "a message's id") for each in ids))
        changed = []
        for group in self._groups.values():
            group.advance()
            for start in range(0, len(wanted), CHUNK_SIZE):
                changed += change(group, wanted[start : start + CHUNK_SIZE])
        return Changed(len(changed), sorted(set(wanted) - set(changed)))

    def _matches(self, found: Found, text: str) -> bool:
        if found.row.state != "failed" or not text:
            return found.row.state == "failed"
        message = self._message(found)  # which is masked, so that no search can guess a secret
        body = json.dumps(message.body, ensure_ascii=False)
        headers = [f"{name}={value}" for name, value in message.headers.items()]
        return any(
            text in each.casefold() for each in (message.id, message.error or "", body, *headers)
        )

    def _message(self, found: Found) -> QueueMessage[Any]:
        group = self._groups[found.source]
        return self._broker.stored_message(self._queue, group, found.row, masks=True)
