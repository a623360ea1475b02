"""Which server holds a key: the only one, the primary that sentinels name, or one of a cluster.

redis-py's own Sentinel and RedisCluster clients are not used. Both try every silent server in
turn with no deadline. The first also reports a wrong password as a missing primary, and stays on
a replaced primary while that accepts writes; the second connects as soon as it is made.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import redis
from redis.crc import key_slot
from redis.exceptions import ClusterDownError

from forj.drivers.redis.transport.errors import (
    SentinelRefusal,
    UnknownPrimary,
    Unreplicated,
    is_unreachable,
)
from forj.drivers.redis.transport.nodes import Node, Nodes, Options, connection_options
from forj.drivers.urls import Address, RedisUrl

T = TypeVar("T")

_RECHECK_INTERVAL = 1.0
_UNANSWERED_RECHECK_INTERVAL = 30.0
_SEEDS_PER_TIMEOUT = 4


class Topology:
    """Finds a key's server. Unless a subclass says otherwise, one primary holds every key."""

    def __init__(self, options: Options) -> None:
        self._nodes = Nodes(options)

    def node(self, key: str) -> Node:
        raise NotImplementedError

    def known_node(self, key: str) -> Node | None:
        """`node`, if that needs no asking."""
        raise NotImplementedError

    def primaries(self) -> list[Node]:
        return [self.node("")]

    def can_fail_over(self, node: Node) -> bool:
        """As far as is known without asking the node itself."""
        return False

    def confirm(self, node: Node) -> None:
        """Raise `Unreplicated` if the node is being replaced, which its own state may not show.

        Only sentinels need asking: a cluster's primary stops taking writes by itself.
        """

    def forget(self) -> None:
        """A server has failed or changed its role, so look again before the next call."""

    def close_idle(self) -> None:
        self._nodes.close_idle()


def open_topology(url: RedisUrl) -> Topology:
    options = connection_options(url)
    if url.topology == "sentinel":
        return Sentinel(url, options)
    return Cluster(url, options) if url.topology == "cluster" else Single(url, options)


class Single(Topology):
    def __init__(self, url: RedisUrl, options: Options) -> None:
        super().__init__(options)
        self._node = self._nodes[url.addresses[0]]

    def node(self, key: str) -> Node:
        return self._node

    known_node = node


class Sentinel(Topology):
    def __init__(self, url: RedisUrl, options: Options) -> None:
        own = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
        self._sentinels = _Seeds(url.addresses, {**options, **own, "db": 0})
        self._name = url.primary_name
        super().__init__(options)
        self._primary: Node | None = None
        self._recheck_at = 0.0

    def node(self, key: str) -> Node:
        primary = self._primary
        if primary is None:
            return self._find_primary()
        if time.monotonic() < self._recheck_at:
            return primary
        # A replaced primary accepts writes for some seconds more, and then discards them.
        self._recheck_at = time.monotonic() + _UNANSWERED_RECHECK_INTERVAL
        try:
            return self._find_primary()
        except redis.RedisError:
            return primary

    def known_node(self, key: str) -> Node | None:
        return self._primary if time.monotonic() < self._recheck_at else None

    def can_fail_over(self, node: Node) -> bool:
        return True

    def confirm(self, node: Node) -> None:
        """The primary cannot tell a replica that was promoted from one that died. Sentinels can."""
        answers = self._sentinels.ask_each("SENTINEL", "MASTER", self._name)
        views = [dict(zip(answer[::2], answer[1::2], strict=True)) for answer in answers]
        if any(b"failover_in_progress" in view[b"flags"] for view in views):
            raise Unreplicated("the sentinels are replacing its primary")
        if not views:  # cut off from the sentinels and its replicas alike, it may have a successor
            self._find_primary()
        else:
            newest = max(views, key=lambda view: (int(view[b"config-epoch"]), _is_of(view, node)))
            if not _is_of(newest, node):
                raise Unreplicated("the sentinels have replaced its primary")

    def forget(self) -> None:
        self._primary = None
        self._sentinels.rotate()

    def close_idle(self) -> None:
        self._nodes.close_idle()
        self._sentinels.close_idle()

    def _find_primary(self) -> Node:
        try:
            address = self._sentinels.ask(self._ask_for_primary)
        except redis.AuthenticationError as error:
            raise SentinelRefusal(str(error)) from error
        self._recheck_at = time.monotonic() + _RECHECK_INTERVAL
        self._primary = primary = self._nodes[address]
        return primary

    def _ask_for_primary(self, sentinel: Node) -> Address:
        found = sentinel.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._name)
        if not found:
            raise UnknownPrimary(self._name)
        return Address(found[0].decode(), int(found[1]))


def _is_of(view: dict[bytes, bytes], node: Node) -> bool:
    return Address(view[b"ip"].decode(), int(view[b"port"])) == node.address


class Cluster(Topology):
    def __init__(self, url: RedisUrl, options: Options) -> None:
        self._members = _Seeds(url.addresses, options)
        super().__init__(options)
        self._owners: dict[range, Node] = {}
        self._replicated: set[Address] = set()

    def node(self, key: str) -> Node:
        slot = key_slot(key.encode())
        for slots, node in self._known_owners().items():
            if slot in slots:
                return node
        raise ClusterDownError(f"no primary serves the hash slot {slot}")

    def known_node(self, key: str) -> Node | None:
        slot = key_slot(key.encode())
        return next((node for slots, node in self._owners.items() if slot in slots), None)

    def primaries(self) -> list[Node]:
        self._owners = {}  # nothing would redirect us to a primary that has joined since
        return list(dict.fromkeys(self._known_owners().values()))

    def can_fail_over(self, node: Node) -> bool:
        return node.address in self._replicated

    def forget(self) -> None:
        self._owners = {}
        self._members.rotate()

    def close_idle(self) -> None:
        self._nodes.close_idle()
        self._members.close_idle()

    def _known_owners(self) -> dict[range, Node]:
        if not (owners := self._owners):
            self._owners = owners = self._members.ask(self._ask_for_owners)
        return owners

    def _ask_for_owners(self, member: Node) -> dict[range, Node]:
        owners = {}
        for first, last, *servers in member.ask("CLUSTER", "SLOTS"):
            # An empty host stands for the one that was asked.
            addresses = [
                Address(host.decode() if host else member.address.host, port)
                for host, port, *_ in servers
            ]
            owners[range(first, last + 1)] = self._nodes[addresses[0]]
            self._members.add(addresses)
            if len(addresses) > 1:
                self._replicated.add(addresses[0])
        if not owners:
            raise ClusterDownError("no hash slot is served")
        return owners


class _Seeds:
    """The servers that can say where the primaries are. Any one of them will do."""

    def __init__(self, addresses: Sequence[Address], options: Options) -> None:
        self._addresses = list(addresses)
        self._patience = options["socket_timeout"]
        brief = self._patience / _SEEDS_PER_TIMEOUT
        self._nodes = Nodes({**options, "socket_timeout": brief, "socket_connect_timeout": brief})

    def add(self, addresses: Sequence[Address]) -> None:
        self._addresses = list(dict.fromkeys([*self._addresses, *addresses]))

    def rotate(self) -> None:
        """Ask another one first, since one that is cut off from the rest repeats a stale answer."""
        first, *rest = self._addresses
        self._addresses = [*rest, first]

    def ask(self, question: Callable[[Node], T]) -> T:
        give_up_at = time.monotonic() + self._patience
        errors = []
        for address in self._addresses:
            try:
                return question(self._nodes[address])
            except redis.RedisError as error:
                errors.append(error)
            self._addresses = sorted(self._addresses, key=address.__eq__)  # it goes last
            if time.monotonic() >= give_up_at:
                break
        # A refusal says more about what to mend than a server that is down.
        raise min(errors, key=is_unreachable)

    def ask_each(self, *command: str) -> list[Any]:
        """The answers of those that give one in time."""
        give_up_at, answers = time.monotonic() + self._patience, []
        for address in self._addresses:
            if time.monotonic() < give_up_at:
                with suppress(redis.RedisError):
                    answers.append(self._nodes[address].ask(*command))
        return answers

    def close_idle(self) -> None:
        self._nodes.close_idle()
