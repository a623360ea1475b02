"""Operations on a whole message queue, across its consumer groups. They block."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from forj.core.bounds import check_count, check_retries
from forj.core.errors import InvalidOption, QueueFull
from forj.core.masking.mask import masked
from forj.core.quoting import quoted
from forj.core.records import Outcome, State, decode_header, decode_history
from forj.core.serialization.sidecar import json_of
from forj.drivers.protocol.inspection import InState, Row
from forj.drivers.protocol.jobs import FanOut, NewJob
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.messages.catalog import DEFAULT_GROUP, SETTINGS, Catalog, Definition, check_name
from forj.messages.envelopes import read_ack_ids
from forj.messages.groups import Group, Verdict
from forj.messages.values import GroupStats, QueueMessage, QueueStats
from forj.queues.paging import browse
from forj.queues.store import CHUNK_BYTES, Store, with_retries

Address = tuple[str, str | None]  # a queue, and perhaps one of its groups

_LARGEST_BATCH = 4 * CHUNK_BYTES


class Broker:
    """One app's message queues in one store."""

    def __init__(self, store: Store, catalog: Catalog, max_retries: int) -> None:
        self.store = store
        self.catalog = catalog
        self._defaults = Definition(max_retries)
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
            queue, lambda old: replace(old or self._defaults, **changes).with_groups(names)
        )

    def publish(self, address: Address, jobs: Sequence[NewJob]) -> None:
        """Store the messages in every group that is addressed, or in none.

        It goes by the settings that it last read. The store answers "changed" if those are out of
        date, and then they are read again.
        """
        is_too_large = len(jobs) > 1 and sum(len(job.payload) for job in jobs) > _LARGEST_BATCH
        if is_too_large or len(jobs) > CHUNK_SIZE:
            raise InvalidOption(
                f"publish at most {CHUNK_SIZE:,} messages, of {_LARGEST_BATCH >> 20} MiB in all, "
                "at once"
            )
        queue, group = address
        home, definition = self.catalog.home(queue), self.catalog.known.get(queue)
        while jobs:
            if not definition or not definition.groups or group not in (None, *definition.groups):
                definition = self._in_use(queue, group)
            targets = [f"{home}#{tag}" for tag in definition.tags_of(queue, group)]
            fan_out = FanOut(SETTINGS, definition.text, targets, definition.max_size)
            outcome = with_retries(self.store.driver.jobs(home).fan_out, fan_out, jobs)
            if outcome == "stored":
                return
            if outcome == "full":
                raise QueueFull(
                    f'nothing was published: "{queue}" would hold more than its max_size of '
                    f"{definition.max_size:,} unacknowledged messages; try again later, or raise it"
                )
            definition = None

    def publish_each(self, address: Address, jobs: Sequence[NewJob]) -> dict[int, QueueFull]:
        """Publish the merged messages of several callers, and return the refusals by index.

        If they do not all fit, each half is tried, so that as many get in as there is room for.
        """
        try:
            self.publish(address, jobs)
        except QueueFull as error:
            if len(jobs) == 1:
                return {0: error}
            half = len(jobs) // 2
            first = self.publish_each(address, jobs[:half])
            second = self.publish_each(address, jobs[half:])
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
        """Acknowledge or reject messages, and return how many were accepted."""
        self.catalog.home(queue)  # checks the name, and that it is allowed
        by_tag: dict[str, dict[Verdict, list[str]]] = {}
        for ack_token, ids in read_ack_ids(ack_ids).items():
            by_tag.setdefault(ack_token.group, {})[Verdict(ack_token, outcome, error)] = ids
        definition = self.catalog.known.get(queue)
        # The cached settings do for an ack to known groups. A nack needs today's `max_retries`.
        if not definition or outcome != "succeeded" or by_tag.keys() - definition.names_by_tag:
            definition = self.catalog.read(queue)
        return sum(
            self._group(queue, tag, definition).settle(verdicts)
            for tag, verdicts in by_tag.items()
            if definition and tag in definition.names_by_tag
        )

    def peek(
        self, address: Address, count: int, *, dead: bool, masks: bool = False
    ) -> list[QueueMessage[Any]]:
        """The next messages, each once however many groups hold it; or the oldest dead letters."""
        count, queue = check_count(count, "count", 1, CHUNK_SIZE), address[0]
        state: State = "failed" if dead else "waiting"
        found: dict[object, tuple[tuple[float, ...], QueueMessage[Any]]] = {}
        for group in self.groups(address):
            group.advance_to_read()
            pages = browse(
                group.queue.inspector, InState(state), ("header", "payload", "history"), count
            )
            for row in islice(chain.from_iterable(pages), count):
                message = self.stored_message(queue, group, row, masks=masks)
                if not dead:
                    found.setdefault(row.id, ((message.priority, message.timestamp), message))
                elif group.definition.keeps_dead:
                    # Many may die in one millisecond, and Redis keeps those by their random ids.
                    found[group.tag, row.id] = ((row.changed_at, row.seq), message)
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
        return sum(group.remove(states) for group in self.groups(address))

    def redrive(self, address: Address) -> int:
        return sum(group.redrive() for group in self.groups(address) if group.definition.keeps_dead)

    def delete(self, address: Address) -> bool:
        """Delete a queue or one group, and return whether the queue existed.

        The groups are emptied both before and after they leave the catalog. If this is interrupted
        between the two, few messages are left in a group that nothing refers to.
        """
        queue, name = address
        definition = self.catalog.read(queue)
        if definition is None:
            self.catalog.remove(queue)  # a creation that was interrupted may have listed it
            return False
        groups = self.groups(address)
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
        """The settings, after creating the queue and its default group if they are needed.

        The default group is made at first use, so that a queue with named groups never gets one.
        """
        if group not in (None, DEFAULT_GROUP):
            return self.catalog.require(queue)

        def with_a_group(old: Definition | None) -> Definition:
            current = old or self._defaults
            return current if current.groups else current.with_groups([DEFAULT_GROUP])

        return self.catalog.change(queue, with_a_group)

    def groups(self, address: Address) -> list[Group]:
        """The one that is addressed, or else all of the queue's."""
        queue, name = address
        definition = self.catalog.require(queue)
        return [self._group(queue, tag, definition) for tag in definition.tags_of(queue, name)]

    def _group(self, queue: str, tag: str, definition: Definition) -> Group:
        groups = self._groups.setdefault(queue, {})
        if tag not in groups:
            groups[tag] = Group(self.store, self.catalog.home(queue), tag, definition)
        groups[tag].definition = definition
        return groups[tag]

    def _dead_letter_queue(self, queue: str) -> str:
        return f"dlq:{self.catalog.app}:{queue}"

    def stored_message(
        self, queue: str, group: Group, row: Row, *, masks: bool
    ) -> QueueMessage[Any]:
        header = decode_header(row.header)
        message = group.message(queue, row.id, header, row.payload or b"", row.attempts, None)
        text = json_of(message.body)
        message.body = masked(text, header.secrets) if masks else json.loads(text)
        if row.state == "failed":
            message.error = decode_history(row.history or "")[-1].error
            message.queue, message.died_at = self._dead_letter_queue(queue), row.changed_at / 1_000
        return message


def _without(definition: Definition, group: str) -> Definition:
    return replace(definition, groups={n: t for n, t in definition.groups.items() if n != group})
