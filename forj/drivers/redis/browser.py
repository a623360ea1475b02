"""Reads one queue in bulk, with `browse.lua` and `tallies.lua`."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Literal, get_args
from urllib.parse import quote, unquote

from forj.core.records import State
from forj.drivers.browsing import (
    ById,
    ByLabel,
    InState,
    Latest,
    LimitUse,
    Newest,
    Page,
    Part,
    Path,
    PendingRefresh,
    Row,
    TenantCount,
)
from forj.drivers.labels import label_range
from forj.drivers.protocol import count_tenant

STATES: tuple[State, ...] = get_args(State)


@lru_cache(maxsize=1_024)
def tenant_word(tenant: str) -> bytes:
    return quote(tenant, safe="").encode()


class Browser:
    def __init__(self, run: Callable[[str, Sequence[object]], Any]) -> None:
        self._run = run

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

    def tenants(self, tenant: str | None, cursor: str | None) -> Page[TenantCount]:
        items, following, now = self._tally("tenants", cursor, tenant_word(tenant or ""), *STATES)
        counts = [
            count_tenant(unquote(name), zip(STATES, [int(n or 0) for n in jobs], strict=True), due)
            for name, due, jobs in items
            if any(jobs) and tenant != ""
        ]
        return Page(counts, following, now)

    def limits(self, cursor: str | None) -> Page[LimitUse]:
        name, _, after = (cursor or "").partition(" ")
        role: Literal["holders", "waiters"] = "waiters" if name == "waiters" else "holders"
        items, following, now = self._tally(role, after)
        uses = [LimitUse(key.decode(), role, int(jobs)) for key, jobs in items]
        if following:
            return Page(uses, f"{role} {following}", now)
        return Page(uses, "waiters" if role == "holders" else None, now)

    def refreshes(self, cursor: str | None) -> Page[PendingRefresh]:
        items, following, now = self._tally("refreshes", cursor)
        pending = [
            PendingRefresh(term.decode(), due_at, note.decode() if note else None)
            for term, due_at, note in items
        ]
        return Page(pending, following, now)

    def _tally(self, name: str, cursor: str | None, *arguments: object) -> Page[Any]:
        now, following, items = self._run("tallies", [name, cursor or "", *arguments])
        return Page(items, following.decode() or None, now)


def _walk(path: Path) -> tuple[list[object], list[object]]:
    """A walk's arguments: those of every page, and those that a cursor replaces."""
    match path:
        case ById(ids):
            return ["scan"], ["end", *dict.fromkeys(ids)]
        case Latest(state):
            return ["latest", state], ["+inf"]
        case ByLabel():
            start, end = label_range(path)
            return ["range", "labels", b"(" + end], [b"[" + start]
        case InState(state, earliest, latest):
            return ["state", state, "+inf" if latest is None else latest], [earliest or 0]
        case Newest(tenant):
            word = tenant_word(tenant)
            return ["range", "newest", b"(%s!" % word], [b"[%s " % word]
    return ["scan"], ["0"]


def _row(columns: tuple[Any, ...]) -> Row:
    job_id, line, header, history, payload, result = columns
    state, rank, enqueued_at, changed_at, due_at, attempts, _, _, _, controls, token = line.split(
        " ", 10
    )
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
        header,
        None if history is None else history.decode(),
        payload,
        result,
    )
