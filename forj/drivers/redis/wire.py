"""The arguments and replies of the two scripts that every job passes through."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import Any

from forj.core.controls import encode_controls
from forj.core.records import decode_header
from forj.drivers.labels import labels_of
from forj.drivers.protocol.jobs import Claim, ClaimedJob, Duplicate, Exchange, NewJob, Settlement
from forj.drivers.redis.keys import tenant_word

_PRIORITIES = [b"%02d" % priority for priority in range(100)]
_STAMP = b"0123456789"  # what a body may begin with: see scripts/push.lua


def job_arguments(jobs: Sequence[NewJob]) -> list[object]:
    """For `lib/insert.lua`."""
    ids, bodies, options = [], [], []
    for job_id, header, payload, priority, delay, at, controls in jobs:
        indexed = _PRIORITIES[priority]
        if header.tenant or header.metadata:
            indexed += b"=" if header.fifo else b"@"
            indexed += b"\xff".join([tenant_word(header.tenant or ""), *labels_of(header), b""])
        ids.append(job_id)
        bodies.append(header.encoded + b"\n" + payload)
        options.append((indexed, delay, at, encode_controls(controls) if controls else ""))
    return [len(ids), *ids, *bodies, *_once_or_each(options)]


def read_duplicates(reply: list[Any]) -> dict[int, Duplicate]:
    return {
        index: Duplicate(job_id.decode(), decode_header(header) if header else None)
        for index, job_id, header in reply
    }


def exchange_arguments(settlements: Sequence[Settlement], claim: Claim) -> list[object]:
    token, limit, lease, takes_suspect, is_repeat, max_attempts, only, fewest_lanes = claim
    flags = f"{takes_suspect:d}{is_repeat:d}{fewest_lanes}{max_attempts}"
    ids = [settlement[0] for settlement in settlements]
    rest = _once_or_each([settlement[1:] for settlement in settlements])
    return [token, limit, lease, flags, "\0".join(only), len(ids), *ids, *rest]


def read_exchange(reply: list[Any]) -> Exchange:
    ids, bodies, waited, unusual, refused, lost, has_suspects, *waits, expired = reply
    claimed = []
    for job_id, body, wait in zip_longest(ids.decode().split("\0") if ids else (), bodies, waited):
        header, _, payload = body.partition(b"\n")
        fields = (job_id, decode_header(header.lstrip(_STAMP)), payload, 1, wait, False, 0)
        claimed.append(tuple.__new__(ClaimedJob, fields))  # quicker than its constructor
    for index, attempt, is_suspect, unknown_for in unusual:
        claimed[index] = claimed[index]._replace(
            attempt=attempt, is_suspect=bool(is_suspect), unknown_for=unknown_for
        )
    due_in, task_in = map(optional, waits)
    return Exchange(
        claimed, texts(refused), texts(lost), bool(has_suspects), due_in, task_in, texts(expired)
    )


def texts(values: list[bytes]) -> list[str]:
    return [value.decode() for value in values]


def optional(number: int) -> int | None:
    """Scripts write -1 for None."""
    return None if number < 0 else number


def _once_or_each(rows: Sequence[tuple[object, ...]]) -> Iterable[object]:
    """Each argument costs Redis as much as a small command, so what all share is sent once."""
    return rows[0] if rows and rows.count(rows[0]) == len(rows) else chain.from_iterable(rows)
