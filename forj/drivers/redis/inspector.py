"""`Inspector` on Redis."""

import hashlib
import json
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Literal, get_args
from urllib.parse import unquote

from forj.core.controls.base import is_shared
from forj.core.records import State, compact_json
from forj.drivers.labels import label_range
from forj.drivers.protocol.inspection import (
    ById,
    ByLabel,
    ColumnPage,
    FailureCount,
    Failures,
    Field,
    InLine,
    Inspector,
    InState,
    Latest,
    LimitUse,
    Newest,
    Page,
    Part,
    Path,
    PendingRefresh,
    Row,
    Stats,
    TenantCount,
    Waiters,
    count_by_status,
    count_tenant,
    paused_tenants,
)
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.drivers.redis.keys import tenant_word
from forj.drivers.redis.transport.server import Server
from forj.drivers.redis.wire import optional

STATES: tuple[State, ...] = get_args(State)

_AFTER_FF = b"\xff(.*)"  # a Lua pattern
_SCAN_START = b"new 0"  # see lib/scanning.lua
_WORDS = 11  # in the first line of a record: see lib/records.lua
_NUMBERS: tuple[Field, ...] = ("enqueued_at", "changed_at", "due_at", "attempts")  # after the rank


class RedisInspector(Inspector):
    def __init__(self, server: Server, key: str) -> None:
        self._server = server
        self._key = key

    def stats(self) -> Stats:
        counts, due, next_retry_in, is_paused, continuations, wait, tenants = self._run(
            "stats", STATES
        )
        return Stats(
            count_by_status(zip(STATES, counts, strict=True), due),
            optional(next_retry_in),
            bool(is_paused),
            continuations,
            optional(wait),
            paused_tenants(tenants.decode()),
        )

    def browse(
        self, path: Path, parts: Collection[Part], cursor: str | None, limit: int
    ) -> Page[Row]:
        walk, start = _walk(path)
        place = map(bytes.fromhex, cursor.split(",")) if cursor else start
        now, following, ids, lines, *columns = self._run(
            "browse", [limit, " ".join(parts), *walk, *place]
        )
        rows = list(map(_row, zip_longest(ids, lines.decode().split("\n")[:-1], *columns)))
        return Page(rows, ",".join(map(bytes.hex, following)) or None, now)

    def columns(self, fields: Collection[Field], cursor: str | None, limit: int) -> ColumnPage:
        place = map(bytes.fromhex, cursor.split(",")) if cursor else [_SCAN_START]
        limit = min(limit, CHUNK_SIZE)  # since a script holds up the whole server
        following, ids, lines, names = self._run("columns", [limit, " ".join(fields), *place])
        found = _fields(lines.decode(), fields)
        found["id"] = list(map(bytes.decode, ids))
        found["name"] = [
            each if type(each) is str else each["name"] for each in json.loads(b"[%s]" % names)
        ]
        wanted = {name: found[name] for name in {"seq", *fields}}
        return ColumnPage(len(found["seq"]), wanted, ",".join(map(bytes.hex, following)) or None)

    def tenants(self, tenant: str | None, cursor: str | None) -> Page[TenantCount]:
        items, following, now = self._count("tenants", cursor, tenant_word(tenant or ""), *STATES)
        counts = [
            count_tenant(
                unquote(name), zip(STATES, [int(n or 0) for n in jobs], strict=True), due, running
            )
            for name, due, running, jobs in items
            if any(jobs) and tenant != ""
        ]
        return Page(counts, following, now)

    def ready_since(self, tenants: Sequence[str]) -> tuple[dict[str, int], int]:
        items, _, now = self._count("ready_since", None, *map(tenant_word, tenants))
        return {unquote(tenant): int(since) for tenant, since in items}, now

    def count_waiters(self, key: str) -> int:
        return int(self._count("waiters_of", None, key).items[0])

    def limits(self, cursor: str | None) -> Page[LimitUse]:
        name, _, after = (cursor or "").partition(" ")
        role: Literal["holders", "waiters"] = "waiters" if name == "waiters" else "holders"
        items, following, now = self._count(role, after)
        uses = [LimitUse(key.decode(), role, int(jobs)) for key, jobs in items]
        if following:
            return Page(uses, f"{role} {following}", now)
        return Page(uses, "waiters" if role == "holders" else None, now)

    def causes(self, cursor: str | None) -> Page[FailureCount]:
        return _failure_counts(self._count("causes", cursor))

    def messages(self, cause: str, cursor: str | None, limit: int) -> Page[FailureCount]:
        return _failure_counts(self._count("messages", cursor, cause, limit))

    def message(self, key: str) -> FailureCount | None:
        return next(iter(_failure_counts(self._count("message", None, key)).items), None)

    def refreshes(self, cursor: str | None) -> Page[PendingRefresh]:
        items, following, now = self._count("refreshes", cursor)
        pending = [
            PendingRefresh(control.decode(), due_at, entry.decode() if entry else None)
            for control, due_at, entry in items
        ]
        return Page(pending, following, now)

    def _count(self, name: str, cursor: str | None, *arguments: object) -> Page[Any]:
        now, following, items = self._run("counts", [name, cursor or "", *arguments])
        return Page(items, following.decode() or None, now)

    def _run(self, script: str, arguments: Sequence[object]) -> Any:
        return self._server.run(script, self._key, arguments)


def _walk(path: Path) -> tuple[list[object], list[object]]:
    """A walk's arguments: those of every page, and those that a cursor replaces."""
    match path:
        case ById(ids):
            return ["scan"], ["end", *dict.fromkeys(ids)]
        case Latest(state):
            return ["latest", state], ["+inf"]
        case ByLabel():
            start, end = label_range(path)
            return ["range", "labels", _AFTER_FF, b"(" + end], [b"[" + start]
        case InState(state, earliest, latest):
            return ["state", state, "+inf" if latest is None else latest], [earliest or 0]
        case Newest(tenant):
            word = tenant_word(tenant)
            return ["range", "newest", _AFTER_FF, b"(%s!" % word], [b"[%s " % word]
        case Failures():
            word = _failure_list(path)
            return ["failures", _AFTER_FF, b"(%s!" % word], [b"[%s " % word]
        case Waiters(key):
            before_id = "%S* %S* %d+" if is_shared(key) else "%S* %d+"
            return ["range", "waiters", f"^{before_id} (.*)", f"({key}!"], [f"[{key} "]
        case InLine(key):
            return ["range", "lines", "^%S* %d+ (.*)", f"({key}!"], [f"[{key} "]
    return ["scan"], [_SCAN_START]


def _failure_list(path: Failures) -> bytes:
    """Its first word in the index: see lib/failures.lua."""
    if path.by != "name":
        return path.by[0].encode() + tenant_word(path.key)
    as_stored = compact_json(path.key)[1:-1].encode()
    return b"n" + hashlib.sha1(as_stored, usedforsecurity=False).hexdigest()[:16].encode()


def _failure_counts(page: Page[Any]) -> Page[FailureCount]:
    counts = [
        FailureCount(key.decode(), jobs, messages, first_at, last_at, last_id.decode())
        for key, jobs, messages, first_at, last_at, last_id in page.items
    ]
    return Page(counts, page.cursor, page.now)


def _row(columns: tuple[Any, ...]) -> Row:
    job_id, line, header, history, payload, result, progress = columns
    fields = line.split(" ", 10)  # see lib/records.lua
    state, rank, enqueued_at, changed_at, due_at, attempts = fields[:6]
    cancelling, controls, token = fields[8:]
    return Row(
        int(rank[2:15]),
        job_id.decode(),
        unquote(rank[16:]) if len(rank) > 15 else None,
        state,
        int(rank[:2]),
        int(enqueued_at),
        int(changed_at),
        int(due_at),
        int(attempts),
        controls,
        token,
        int(cancelling),
        header,
        None if history is None else history.decode(),
        payload,
        result,
        None if progress is None else progress.decode(),
    )


def _fields(lines: str, wanted: Collection[Field]) -> dict[Field, Sequence[Any]]:
    """Decode the first lines of many records, as `_row` does one."""
    words = lines.replace("\n", " ").split(" ")[:-1]
    if len(words) != _WORDS * lines.count("\n"):  # a token has spaces in it
        words = [word for line in lines.split("\n")[:-1] for word in line.split(" ")[:_WORDS]]
    ranks = words[1::_WORDS]
    found: dict[Field, Sequence[Any]] = {"state": words[::_WORDS]}
    found["seq"] = [int(rank[2:15]) for rank in ranks]
    if "priority" in wanted:
        found["priority"] = [int(rank[:2]) for rank in ranks]
    if "tenant" in wanted:
        found["tenant"] = [_tenant(rank[16:]) for rank in ranks]
    for place, name in enumerate(_NUMBERS, 2):
        if name in wanted:
            found[name] = list(map(int, words[place::_WORDS]))
    return found


@lru_cache(maxsize=CHUNK_SIZE)
def _tenant(word: str) -> str | None:
    return unquote(word) or None
