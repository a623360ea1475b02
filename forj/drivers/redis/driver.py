"""The storage protocol on Redis: each method is one Lua script."""

import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from itertools import chain
from selectors import EVENT_READ, DefaultSelector
from typing import Any, cast
from urllib.parse import unquote

from forj.core.errors import StoreFull
from forj.core.records import (
    JobRecord,
    State,
    decode_header,
    decode_history,
    decode_progress,
    status_of,
)
from forj.drivers.browsing import LimitUse, Page, Part, Path, PendingRefresh, Row, TenantCount
from forj.drivers.formats import (
    FORMAT_VERSION,
    FormatStatus,
    Report,
    Stamp,
    older_format,
    pending_migrations,
)
from forj.drivers.notes import NoteStore
from forj.drivers.protocol import (
    REMINDER,
    SUBSCRIPTION_TICK,
    ChoreDone,
    Chores,
    Claim,
    Duplicate,
    Exchange,
    Lease,
    NewJob,
    Notes,
    Refresh,
    Relay,
    Reminder,
    Renewal,
    Reply,
    Retention,
    Settlement,
    Spread,
    SpreadOutcome,
    Stats,
    Subscription,
    Swap,
    count_by_status,
    home_of,
)
from forj.drivers.redis.browser import STATES, Browser
from forj.drivers.redis.room import META_KEYS, RoomMaker
from forj.drivers.redis.server import Server
from forj.drivers.redis.wire import (
    exchange_arguments,
    job_arguments,
    optional,
    read_exchange,
    read_twins,
    texts,
)
from forj.drivers.urls import StoreUrl

_ESCAPES = str.maketrans({"%": "%25", "{": "%7B", "}": "%7D"})


@lru_cache(maxsize=1_024)
def _key(queue: str, part: str) -> str:
    """A queue's keys share a hash tag, so that a cluster keeps them on one node."""
    home = home_of(queue)
    return f"forj:{{{home.translate(_ESCAPES)}}}{queue.removeprefix(home)}:{part}"


def _queue_of(meta_key: str) -> str:
    home, _, group = meta_key.removeprefix("forj:{").removesuffix(":meta").partition("}")
    return unquote(home) + group


class RedisDriver(NoteStore):
    def __init__(self, url: StoreUrl) -> None:
        self._server = Server(url)
        self._room = RoomMaker(self._server)

    def check(self, queue: str) -> list[str]:
        self.stats(queue)
        if (stamp := self._stamp(queue)) and stamp.is_outdated:
            raise older_format(f"a queue in Redis at {self._server.url}", stamp.format)
        return self._server.check(_key(queue, "meta"))

    def format_status(self, queues: Sequence[str]) -> FormatStatus:
        stamps = filter(None, map(self._stamp, queues))
        oldest = min(stamps, key=lambda stamp: stamp.format, default=None)
        return FormatStatus(oldest, pending_migrations(oldest))

    def migrate(self, queues: Sequence[str], report: Report) -> None:
        for number, queue in enumerate(queues, 1):
            if (stamp := self._stamp(queue)) and stamp.is_outdated:
                report(f"migrating {queue} ({number} of {len(queues)})")
            while self._run("migrate", queue, (), is_durable=True) < FORMAT_VERSION:
                pass

    def push(self, queue: str, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        return read_twins(self._room.store("push", _key(queue, "meta"), job_arguments(jobs)))

    def send_push(self, queue: str, jobs: Sequence[NewJob]) -> Reply[dict[int, Duplicate]] | None:
        return self._server.send("push", _key(queue, "meta"), job_arguments(jobs), read_twins)

    def exchange(self, queue: str, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        return read_exchange(self._run("exchange", queue, exchange_arguments(settlements, claim)))

    def send_exchange(
        self, queue: str, settlements: Sequence[Settlement], claim: Claim
    ) -> Reply[Exchange] | None:
        arguments = exchange_arguments(settlements, claim)
        return self._server.send("exchange", _key(queue, "meta"), arguments, read_exchange)

    def renew(self, queue: str, leases: Sequence[Lease], lease: int) -> Renewal:
        refused, cancelled = self._run("renew", queue, [lease, *chain.from_iterable(leases)])
        return Renewal([leases[index] for index in refused], [leases[index] for index in cancelled])

    def fetch(
        self, queue: str, ids: Sequence[str], *, payloads: bool = False
    ) -> list[JobRecord | None]:
        now, *found = self._run("fetch", queue, [int(payloads), *ids])
        return [
            _record(job_id, fields, now) if fields else None
            for job_id, fields in zip(ids, found, strict=True)
        ]

    def browse(
        self, queue: str, path: Path, parts: Collection[Part], cursor: str | None, limit: int
    ) -> Page[Row]:
        return self._browser(queue).browse(path, parts, cursor, limit)

    def tenants(self, queue: str, tenant: str | None, cursor: str | None) -> Page[TenantCount]:
        return self._browser(queue).tenants(tenant, cursor)

    def limits(self, queue: str, cursor: str | None) -> Page[LimitUse]:
        return self._browser(queue).limits(cursor)

    def refreshes(self, queue: str, cursor: str | None) -> Page[PendingRefresh]:
        return self._browser(queue).refreshes(cursor)

    def latest(self, queue: str, state: State, offset: int, limit: int) -> list[str]:
        return texts(self._run("latest", queue, [state, offset, limit])) if limit else []

    def queues(self) -> list[str]:
        return sorted(set(map(_queue_of, self._server.keys(META_KEYS))))

    def cancel(self, queue: str, ids: Sequence[str]) -> list[str]:
        return texts(self._run("apply", queue, ["cancel", *dict.fromkeys(ids)], is_durable=True))

    def replay(self, queue: str, ids: Sequence[str]) -> list[str]:
        return texts(self._run("apply", queue, ["replay", *dict.fromkeys(ids)], is_durable=True))

    def delete(self, queue: str, ids: Sequence[str], states: Collection[State]) -> list[str]:
        arguments = [f" {' '.join(states)} ", *dict.fromkeys(ids)]
        return texts(self._run("delete", queue, arguments, is_durable=True))

    def notes(self, queue: str, names: Sequence[str]) -> Notes:
        now, *found = self._run("notes", queue, names)
        return Notes([text.decode() if text else None for text in found], now)

    def swap_all(
        self, queue: str, swaps: Sequence[Swap], jobs: Sequence[NewJob] = ()
    ) -> dict[int, Duplicate] | None:
        arguments: list[object] = [len(swaps)]
        for swap in swaps:
            arguments += [swap.name, swap.old or "", swap.new or "", swap.lifetime, swap.remind_in]
        is_durable = any(swap.is_durable for swap in swaps)
        arguments += job_arguments(jobs)
        if jobs:
            with suppress(StoreFull):  # a tick or a follow-up is stored even then
                twins = self._room.store("swap_if_room", _key(queue, "meta"), arguments)
                return None if twins is None else read_twins(twins)
        twins = self._run("swap", queue, arguments, is_durable=is_durable)
        return None if twins is None else read_twins(twins)

    def spread(self, home: str, spread: Spread, jobs: Sequence[NewJob]) -> SpreadOutcome:
        note, text, queues, capacity = spread
        keys = "\0".join(_key(queue, "meta") for queue in queues)
        arguments = [note, text, keys, capacity, *job_arguments(jobs)]
        answer = self._room.store("spread", _key(home, "meta"), arguments)
        return cast(SpreadOutcome, answer.decode())

    def chores(self, queue: str, done: Sequence[ChoreDone], limit: int, lease: int) -> Chores:
        arguments = [
            limit,
            lease,
            *(-1 if value is None else value for pair in done for value in pair),
        ]
        taken, next_due_in = self._run("chores", queue, arguments)
        return Chores([_chore(name.decode(), data) for name, data in taken], optional(next_due_in))

    def stats(self, queue: str) -> Stats:
        counts, due, next_retry_in, is_paused, relays, wait = self._run("stats", queue, STATES)
        by_state = zip(STATES, counts, strict=True)
        return Stats(
            count_by_status(by_state, due),
            optional(next_retry_in),
            bool(is_paused),
            relays,
            optional(wait),
        )

    def trim(self, queue: str, retention: Retention) -> int:
        return int(self._run("trim", queue, [-1 if n is None else n for n in retention]))

    def listen(
        self, queues: Sequence[str], wake: Callable[[str], None], stop: threading.Event
    ) -> None:
        with closing(self.subscribe(queues)) as subscription, DefaultSelector() as selector:
            selector.register(subscription.socket, EVENT_READ)
            while not stop.is_set():
                for queue in subscription.read():
                    wake(queue)
                selector.select(SUBSCRIPTION_TICK)

    def subscribe(self, queues: Sequence[str]) -> Subscription:
        return self._server.subscribe({_key(queue, "wake"): queue for queue in queues})

    def close(self) -> None:
        self._server.close()

    def _browser(self, queue: str) -> Browser:
        return Browser(lambda script, arguments: self._run(script, queue, arguments))

    def _stamp(self, queue: str) -> Stamp | None:
        oldest, latest = self._run("format", queue, ())
        return Stamp.of(int(oldest), int(latest or 0)) if oldest else None

    def _run(
        self, script: str, queue: str, arguments: Sequence[object], *, is_durable: bool = False
    ) -> Any:
        return self._server.run(script, _key(queue, "meta"), arguments, is_durable=is_durable)


def _chore(name: str, data: bytes | int) -> Relay | Refresh | Reminder:
    if name.startswith(REMINDER):
        return Reminder(name)
    if isinstance(data, int):
        return Refresh(name, bool(data))
    header, _, result = data.partition(b"\n")
    status = status_of(name.partition(" ")[0], is_due=False)
    return Relay(name, decode_header(header), status, result)


def _record(job_id: str, fields: list[Any], now: int) -> JobRecord:
    state, rank, attempts, enqueued_at, changed_at, due_at, history, body, result, progress = fields
    header, has_payload, payload = body.partition(b"\n")
    return JobRecord(
        id=job_id,
        header=decode_header(header),
        status=status_of(state.decode(), is_due=int(due_at) <= now),
        priority=int(rank[:2]),
        attempts_spent=int(attempts),
        enqueued_at=int(enqueued_at),
        changed_at=int(changed_at),
        due_at=int(due_at),
        history=decode_history(history.decode()),
        payload=payload if has_payload else None,
        result=result,
        progress=decode_progress(progress.decode()),
    )
