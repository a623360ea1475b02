"""The actions that need no waiting, as blocking code. Both clients stand on it."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from forj.core.bounds import check_count, check_retries
from forj.core.errors import InvalidOption, QueueFull
from forj.core.masking import masked
from forj.core.quoting import quoted
from forj.core.records import Outcome, State, decode_header, decode_history
from forj.core.sidecar import json_of
from forj.drivers.browsing import InState, Row
from forj.drivers.protocol import STEP, NewJob, Spread
from forj.messages.catalog import DEFAULT_GROUP, SETTINGS, Catalog, Definition, check_name
from forj.messages.envelopes import read_ack_ids
from forj.messages.groups import Group, Verdict
from forj.messages.values import GroupStats, QueueMessage, QueueStats
from forj.queues.store import STEP_BYTES, Store, patiently

Address = tuple[str, str | None]  # a queue, and perhaps one of its groups

_LARGEST_BATCH = 4 * STEP_BYTES


class Broker:
    def __init__(self, store: Store, catalog: Catalog, max_retries: int) -> None:
        self.store = store
        self.catalog = catalog
        self._new = Definition(max_retries)
        self._groups: dict[str, dict[str, Group]] = {}  # by queue and tag

    def create_queue(
        self,
        queue: str,
        max_size: int | None,
        keeps_dead: bool | None,
        max_retries: int | None,
        groups: Collection[str] | None,
    ) -> None:
        if isinstance(groups, str):
            raise InvalidOption(f"consumer_groups must be a list, such as [{quoted(groups)}]")
        names = [check_name(name, "consumer group") for name in groups or ()]
        given: dict[str, Any] = {
            "max_size": None if max_size is None else check_count(max_size, "max_size", 0, 10**12),
            "keeps_dead": None if keeps_dead is None else bool(keeps_dead),
            "max_retries": None if max_retries is None else check_retries(max_retries),
        }
        changes = {key: value for key, value in given.items() if value is not None}
        self.catalog.change(
            queue, lambda old: replace(old or self._new, **changes).with_groups(names)
        )

    def publish(self, address: Address, jobs: Sequence[NewJob]) -> None:
        """All of them, to all the groups addressed; or nothing."""
        if len(jobs) > STEP or (
            len(jobs) > 1 and sum(len(j.payload) for j in jobs) > _LARGEST_BATCH
        ):
            raise InvalidOption(
                f"publish at most {STEP:,} messages, of {_LARGEST_BATCH >> 20} MiB in all, at once"
            )
        queue, group = address
        home, definition = self.catalog.home(queue), self.catalog.known.get(queue)
        while jobs:
            if not definition or not definition.groups or group not in (None, *definition.groups):
                definition = self._in_use(queue, group)
            tags = (
                definition.groups.values() if group is None else [definition.tag_of(queue, group)]
            )
            targets = [f"{home}#{tag}" for tag in tags]
            spread = Spread(SETTINGS, definition.text, targets, definition.max_size)
            outcome = patiently(partial(self.store.driver.spread, home, spread, jobs))
            if outcome == "stored":
                return
            if outcome == "full":
                raise QueueFull(
                    f'nothing was published: "{queue}" would hold more than its max_size of '
                    f"{definition.max_size:,} unacknowledged messages; try again later, or raise it"
                )
            definition = None

    def publish_each(self, address: Address, jobs: Sequence[NewJob]) -> dict[int, QueueFull]:
        """For publishers that have come together. Returns the refusals by index."""
        try:
            self.publish(address, jobs)
        except QueueFull as error:
            if len(jobs) == 1:
                return {0: error}
            half = len(jobs) // 2
            first, second = (
                self.publish_each(address, part) for part in (jobs[:half], jobs[half:])
            )
            return first | {half + index: error for index, error in second.items()}
        return {}

    def group_to_read(self, address: Address) -> Group | None:
        """None while the queue does not exist: a consumer may start before the first publisher."""
        queue, group = address
        definition = self.catalog.read(queue)
        if group in (None, DEFAULT_GROUP) and not definition:
            return None
        if not definition or not definition.groups:
            definition = self._in_use(queue, group)
        return self._group(queue, definition.tag_of(queue, group), definition)

    def settle(
        self, queue: str, ack_ids: Iterable[str | None] | str, outcome: Outcome, error: str | None
    ) -> int:
        self.catalog.home(queue)
        by_tag: dict[str, dict[Verdict, list[str]]] = {}
        for ticket, ids in read_ack_ids(ack_ids).items():
            by_tag.setdefault(ticket.group, {})[Verdict(ticket, outcome, error)] = ids
        definition = self.catalog.known.get(queue)
        if not definition or outcome != "succeeded" or by_tag.keys() - definition.names_by_tag:
            definition = self.catalog.read(queue)
        return sum(
            self._group(queue, tag, definition).settle(verdicts)
            for tag, verdicts in by_tag.items()
            if definition and tag in definition.names_by_tag
        )

    def look(
        self, address: Address, count: int, *, dead: bool, masks: bool = False
    ) -> list[QueueMessage[Any]]:
        """The next to be received, each once; or the dead letters, from the oldest."""
        count, queue = check_count(count, "count", 1, STEP), address[0]
        state: State = "failed" if dead else "waiting"
        found: dict[object, tuple[tuple[float, ...], QueueMessage[Any]]] = {}
        for group in self._all(address):
            group.advance_to_read()
            pages = group.rows(InState(state), ("header", "payload", "history"), count)
            for row in islice(chain.from_iterable(pages), count):
                message = self._stored(queue, group, row, masks=masks)
                if not dead:
                    found.setdefault(row.id, ((message.priority, message.timestamp), message))
                elif group.definition.keeps_dead:
                    message.queue = self._dead_letter_queue(queue)
                    found[group.tag, row.id] = ((row.changed_at,), message)
        ordered = sorted(found.values(), key=lambda pair: pair[0])
        return [message for _, message in ordered[:count]]

    def stats(self, queue: str) -> QueueStats:
        definition = self.catalog.require(queue)
        groups = {
            name: self._group(queue, tag, definition).stats()
            for name, tag in definition.groups.items()
        }
        totals: dict[str, Any] = {
            key: sum(getattr(each, key) or 0 for each in groups.values())
            for key in GroupStats.__dataclass_fields__
        }
        waits = [s.oldest_waiting_s for s in groups.values() if s.oldest_waiting_s is not None]
        totals["oldest_waiting_s"] = max(waits, default=None)
        return QueueStats(
            **totals,
            queue=queue,
            dead_letter_queue=self._dead_letter_queue(queue) if definition.keeps_dead else None,
            max_size=definition.max_size or None,
            max_retries=definition.max_retries,
            groups=groups,
        )

    def purge(self, address: Address, *, dead: bool) -> int:
        states: tuple[State, ...] = ("failed",) if dead else ("running", "delayed", "waiting")
        return sum(group.remove(states) for group in self._all(address))

    def redrive(self, address: Address) -> int:
        return sum(group.redrive() for group in self._all(address) if group.definition.keeps_dead)

    def delete(self, address: Address) -> bool:
        """Emptied before it goes too, so that an interruption leaves little that has no name."""
        queue, name = address
        if (definition := self.catalog.read(queue)) is None:
            self.catalog.remove(queue)  # a creation that was interrupted may have listed it
            return False
        groups = self._all(address)
        for group in groups:
            group.remove(("delayed", "waiting", "failed"))
        if name is None:
            last = self.catalog.remove(queue) or definition
            groups = [self._group(queue, tag, last) for tag in last.groups.values()]
        else:
            self.catalog.change(queue, lambda old: _without(old or definition, name))
        for group in groups:
            group.destroy()
        self._groups.pop(queue, None)
        return True

    def _in_use(self, queue: str, group: str | None) -> Definition:
        """The default group comes with its first use, so a queue of named groups has none."""
        if group not in (None, DEFAULT_GROUP):
            return self.catalog.require(queue)

        def with_a_group(old: Definition | None) -> Definition:
            return old if old and old.groups else (old or self._new).with_groups([DEFAULT_GROUP])

        return self.catalog.change(queue, with_a_group)

    def _all(self, address: Address) -> list[Group]:
        queue, name = address
        definition = self.catalog.require(queue)
        tags = definition.groups.values() if name is None else [definition.tag_of(queue, name)]
        return [self._group(queue, tag, definition) for tag in tags]

    def _group(self, queue: str, tag: str, definition: Definition) -> Group:
        groups = self._groups.setdefault(queue, {})
        if tag not in groups:
            groups[tag] = Group(self.store, self.catalog.home(queue), tag, definition)
        groups[tag].definition = definition
        return groups[tag]

    def _dead_letter_queue(self, queue: str) -> str:
        return f"dlq:{self.catalog.app}:{queue}"

    def _stored(self, queue: str, group: Group, row: Row, *, masks: bool) -> QueueMessage[Any]:
        header = decode_header(row.header)
        message = group.message(queue, row.id, header, row.payload or b"", row.attempts, None)
        text = json_of(message.body)
        message.body = masked(text, header.secrets) if masks else json.loads(text)
        if row.state == "failed":
            message.error = decode_history(row.history or "")[-1].error
        return message


def _without(definition: Definition, group: str) -> Definition:
    return replace(definition, groups={n: t for n, t in definition.groups.items() if n != group})
