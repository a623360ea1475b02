"""A message as a stored job, and an acknowledgement as a settlement."""

import json
import os
import re
import time
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from forj.core.bounds import MAX_NESTING, check_count, check_metadata
from forj.core.durations import Duration, to_millis, to_seconds
from forj.core.errors import InvalidOption, InvalidPayload
from forj.core.records import Header
from forj.drivers.protocol import STEP, NewJob

if TYPE_CHECKING:
    from forj.core.codec import Codec

_NAME = "message"
_PLAIN = Header(_NAME)
_TO_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_ACK_ID = re.compile(r"([\w.-]+)~([0-9a-f-]{36})~([0-9a-f]{12})~([0-9]{1,9})~([0-9]{1,15})")


class Ticket(NamedTuple):
    """What an `ack_id` says."""

    group: str  # its tag
    id: str
    token: str
    attempt: int
    expires_at: int  # by the receiver's clock

    def __str__(self) -> str:
        return f"{self.group}~{self.id}~{self.token}~{self.attempt}~{self.expires_at}"


def read_tickets(ack_ids: Iterable[str | None] | str) -> list[Ticket]:
    tickets = []
    for ack_id in [ack_ids] if isinstance(ack_ids, str | None) else ack_ids:
        if not (found := isinstance(ack_id, str) and _ACK_ID.fullmatch(ack_id)):
            raise InvalidOption(
                f"{ack_id!r:.100} is no ack_id; pass those of messages that were received with "
                'ack_mode="manual", not their ids'
            )
        tickets.append(Ticket(found[1], found[2], found[3], int(found[4]), int(found[5])))
    return tickets


def seal(
    bodies: Iterable[object],
    priority: int,
    delay: Duration,
    headers: Mapping[str, str] | None,
    max_bytes: int,
) -> list[NewJob]:
    """A payload is a line of the priority, the time and the delay, and then the body."""
    if isinstance(bodies, str | bytes | dict) or hasattr(bodies, "__pydantic_fields__"):
        raise InvalidOption("publish_many takes a list of bodies; for one body, use publish")
    priority = check_count(priority, "a message's priority", 0, 9)
    wait = to_millis(to_seconds(delay, "delay_seconds"))
    checked = None if headers is None else check_metadata(headers, "headers") or None
    header = Header(_NAME, headers=checked) if checked else _PLAIN
    line, jobs = b"%d %d %d\n" % (priority, time.time_ns() // 1_000, wait), []
    for body in islice(bodies, STEP + 1):  # one too many is enough to be refused
        if hasattr(body, "__pydantic_fields__") or hasattr(body, "__dataclass_fields__"):
            data, secrets, _ = codec_of(type(body)).encode(body, max_bytes)  # type: ignore[arg-type]
            own = Header(_NAME, secrets=secrets, headers=checked) if secrets else header
        else:
            data, own = _encode(body, max_bytes), header
        jobs.append(NewJob(_uuid4(), own, line + data, priority, wait))
    return jobs


def unseal(payload: bytes) -> tuple[int, float, float | None, bytes]:
    """The priority, the time of publication, the end of the delay, and the body."""
    line, _, body = payload.partition(b"\n")
    return (*_read_line(line), body)


@lru_cache(maxsize=16)  # the messages of a batch share one
def _read_line(line: bytes) -> tuple[int, float, float | None]:
    priority, micros, wait = map(int, line.split())
    return priority, micros / 1e6, micros / 1e6 + wait / 1e3 if wait else None


@lru_cache(maxsize=256)
def codec_of(model: Any) -> "Codec":
    from forj.core.codec import Codec

    return Codec(model, "the message's body")


def _encode(body: object, max_bytes: int) -> bytes:
    try:
        data = _TO_JSON(body).encode()
        if len(data) <= max_bytes:
            _check_shape(body, MAX_NESTING)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidPayload(
            f"the message's body is not JSON: {error}; pass dicts, lists, text, numbers, booleans "
            "and None, or a pydantic model"
        ) from None
    if len(data) > max_bytes:
        raise InvalidPayload(
            f"the message's body is {len(data):,} bytes, over the limit of {max_bytes:,}; store "
            "the data elsewhere and pass a reference, or raise QUEUE_MAX_PAYLOAD_BYTES"
        )
    return data


def _check_shape(value: object, levels_left: int) -> None:
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):  # it would arrive as text
                raise TypeError(f"the key {key!r} is not text")
        value = value.values()
    elif not isinstance(value, list | tuple):
        return
    if not levels_left:
        raise ValueError(f"it is nested deeper than {MAX_NESTING} levels")
    for item in value:
        if isinstance(item, dict | list | tuple):
            _check_shape(item, levels_left - 1)


def _uuid4() -> str:
    """A fifth of the time that the uuid module takes."""
    x = os.urandom(16).hex()
    return f"{x[:8]}-{x[8:12]}-4{x[13:16]}-{'89ab'[int(x[16], 16) & 3]}{x[17:20]}-{x[20:]}"
