"""The list of an app's message queues, and each one's settings. Both are key-value entries."""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from forj.core.errors import ConfigError, InvalidOption
from forj.core.quoting import quoted
from forj.core.records import compact_json
from forj.core.text import suggest
from forj.drivers.protocol import Driver
from forj.drivers.protocol.jobs import Retention
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import MESSAGES
from forj.queues.store import with_retries

DEFAULT_GROUP = "default"
MAX_GROUPS = 100
SETTINGS = "settings"
_NAMES = "queues"
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


@dataclass(frozen=True)
class Definition:
    """A queue's settings and consumer groups.

    A group's tag names its physical queue. It is the group's name and a random suffix, so that a
    group which is deleted and created again starts empty.
    """

    max_retries: int
    max_size: int = 0
    keeps_dead: bool = True
    groups: Mapping[str, str] = field(default_factory=dict)  # tags by name
    text: str = field(default="", compare=False)  # as it is stored

    def with_groups(self, names: Collection[str]) -> "Definition":
        groups = {name: f"{name}.{os.urandom(3).hex()}" for name in names} | dict(self.groups)
        if len(groups) > MAX_GROUPS:
            raise InvalidOption(f"a queue has at most {MAX_GROUPS} consumer groups")
        return replace(self, groups=dict(sorted(groups.items())))

    @cached_property
    def names_by_tag(self) -> dict[str, str]:
        return {tag: name for name, tag in self.groups.items()}

    def tags_of(self, queue: str, group: str | None) -> Collection[str]:
        """The tag of one group; or, for None, of every group."""
        return self.groups.values() if group is None else [self.tag_of(queue, group)]

    def tag_of(self, queue: str, group: str | None) -> str:
        if (group or DEFAULT_GROUP) in self.groups:
            return self.groups[group or DEFAULT_GROUP]
        if group is None:
            names = ", ".join(self.groups)
            raise ConfigError(f'"{queue}" has consumer groups, so name one of them: {names}')
        raise ConfigError(
            f'"{queue}" has no consumer group "{group}"; {suggest(group, self.groups)} '
            "(create_queue adds groups)"
        )


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        hint = ""
        if isinstance(name, str) and name.startswith("dlq:"):
            hint = "; for dead letters, give dead_letter or redrive the queue's own name"
        raise InvalidOption(
            f'the name of a {what} must be 1 to 100 letters, digits, "_", "." and "-", not '
            f"{quoted(name)}{hint}"
        )
    return str.__str__(name)


class Catalog:
    """Reads and changes queues' settings, by compare-and-swap.

    It makes each physical name from a checked name, so none can be a job queue's or another app's.
    """

    def __init__(
        self, driver: Driver, app: str, allowed: Collection[str] | None, max_queues: int
    ) -> None:
        self.app = app
        self._driver = driver
        self._allowed = allowed
        self._max_queues = max_queues
        self._index = f"{MESSAGES}{app}"
        self.known: dict[str, Definition] = {}  # as last read

    def home(self, queue: str) -> str:
        """The physical name that holds a queue's settings. Its groups' names begin with it."""
        queue = check_name(queue, "queue")
        if self._allowed is not None and queue not in self._allowed:
            hint = suggest(queue, self._allowed)
            raise ConfigError(f'the queue "{queue}" is not among allowed_queues; {hint}')
        return f"{self._index}:{queue}"

    def names(self) -> list[str]:
        names = json.loads(self._get(self._index, _NAMES) or "[]")
        return [name for name in names if self._allowed is None or name in self._allowed]

    def read(self, queue: str) -> Definition | None:
        text = self._get(self.home(queue), SETTINGS)
        if text is None:
            self.known.pop(queue, None)
            return None
        stored = json.loads(text)
        known = {key: stored[key] for key in stored.keys() & Definition.__dataclass_fields__}
        found = self.known[queue] = Definition(**known, text=text)
        return found

    def require(self, queue: str) -> Definition:
        found = self.read(queue)
        if found is None:
            raise ConfigError(
                f'there is no message queue "{queue}"; {suggest(queue, self.names())}'
            )
        return found

    def change(self, queue: str, edit: Callable[[Definition | None], Definition]) -> Definition:
        """Apply `edit` until it changes nothing more. It is given None for a new queue."""
        while True:
            old = self.read(queue)
            new = edit(old)
            if new == old:
                return old
            if old is None:
                self._list(queue, is_listed=True)
            text = compact_json({k: v for k, v in asdict(new).items() if k != "text"})
            is_stored = self._swap(self.home(queue), SETTINGS, old.text if old else None, text)
            if is_stored and old is None:
                # List it again, in case a concurrent deletion has just taken it off the list.
                self._list(queue, is_listed=True, is_limited=False)

    def remove(self, queue: str) -> Definition | None:
        """Remove a queue's settings, and return what they were."""
        home = self.home(queue)
        while (old := self.read(queue)) and not self._swap(home, SETTINGS, old.text, None):
            pass
        self._list(queue, is_listed=False)
        if self.read(queue):  # someone has just created it again
            self._list(queue, is_listed=True, is_limited=False)
        with_retries(self._driver.jobs(home).trim, Retention(0, 0, 0))
        return old

    def _list(self, queue: str, *, is_listed: bool, is_limited: bool = True) -> None:
        """Add a queue to the app's list, or remove it. `is_limited` enforces `max_queues`."""
        while True:
            old = self._get(self._index, _NAMES)
            names = set(json.loads(old or "[]"))
            if (queue in names) == is_listed:
                return
            if is_listed and is_limited and len(names) >= self._max_queues:
                raise ConfigError(
                    f'cannot create "{queue}": {self.app} has {len(names)} message queues, and '
                    f"max_queues is {self._max_queues}; delete one, or raise it"
                )
            self._swap(self._index, _NAMES, old, compact_json(sorted(names ^ {queue})))

    def _get(self, physical_name: str, name: str) -> str | None:
        return with_retries(self._driver.kv(physical_name).get, name).value

    def _swap(self, physical_name: str, name: str, old: str | None, new: str | None) -> bool:
        return with_retries(self._driver.kv(physical_name).swap, Swap(name, old, new))
