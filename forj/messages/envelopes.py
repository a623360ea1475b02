"""How a message is stored as a job, and how an `ack_id` is spelled.

The job's payload is a line of "<priority> <microseconds> <delay>", and then the body as JSON.
"""

import json
import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import from_json, to_json

from forj.core.bounds import MAX_NESTING, check_count, check_metadata, too_large
from forj.core.durations import Duration, to_millis, to_seconds
from forj.core.errors import InvalidOption, InvalidPayload
from forj.core.quoting import quoted
from forj.core.records import Header
from forj.core.serialization.quick_check import room_left
from forj.core.serialization.scan import ValueScan
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.rules import CHUNK_SIZE

if TYPE_CHECKING:
    from forj.core.serialization.codec import Codec

_NAME = "message"
_BODY = "the message's body"
_PLAIN = Header(_NAME)
_TO_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_ACK_TOKEN = re.compile(r"([\w.-]+)~([0-9a-f]{12})~([0-9]{1,9})~([0-9]{1,15})")
_VERSION_4 = bytes(byte & 0x0F | 0x40 for byte in range(256))
_VARIANT = bytes(byte & 0x3F | 0x80 for byte in range(256))


class AckToken(NamedTuple):
    """The part of an `ack_id` before the message's id.

    It holds all that settling needs, so any process can acknowledge the message.
    """

    group: str  # its tag
    token: str
    attempt: int
    expires_at: int  # by the receiver's clock

    def __str__(self) -> str:
        return "~".join(map(str, self))


def read_ack_ids(ack_ids: Iterable[Any] | str) -> dict[AckToken, list[str]]:
    """Parse `ack_id`s into the messages' ids, each once, grouped by what precedes them."""
    ids: dict[str, list[str]] = {}
    given = [ack_ids] if isinstance(ack_ids, str | None) else ack_ids
    for ack_id in dict.fromkeys(map(str, given)):
        ack_token, _, message_id = ack_id.rpartition("~")
        is_id = len(message_id) == 36 and message_id.isprintable()
        if not is_id or (ack_token not in ids and not _ACK_TOKEN.fullmatch(ack_token)):
            raise InvalidOption(
                f"{quoted(ack_id)} is no ack_id; pass those of messages that were received with "
                'ack_mode="manual", not their ids'
            )
        ids.setdefault(ack_token, []).append(message_id)
    return {_read_ack_token(*ack_token.split("~")): each for ack_token, each in ids.items()}


def _read_ack_token(group: str, token: str, attempt: str, expires_at: str) -> AckToken:
    return AckToken(group, token, int(attempt), int(expires_at))


def encode_messages(
    bodies: Iterable[object],
    priority: int,
    delay: Duration,
    headers: Mapping[str, str] | None,
    max_bytes: int,
) -> list[NewJob]:
    """Check and encode messages, as jobs that are ready to push."""
    if isinstance(bodies, str | bytes | dict) or hasattr(bodies, "__pydantic_fields__"):
        raise InvalidOption("publish_many takes a list of bodies; for one body, use publish")
    priority = check_count(priority, "a message's priority", 0, 9)
    wait = to_millis(to_seconds(delay, "delay_seconds"))
    checked = {} if headers is None else check_metadata(headers, "headers")
    header = Header(_NAME, headers=checked) if checked else _PLAIN
    line, jobs = b"%d %d %d\n" % (priority, time.time_ns() // 1_000, wait), []
    given = list(islice(bodies, CHUNK_SIZE + 1))  # one too many is enough to be refused
    for body, message_id in zip(given, _uuids(len(given)), strict=True):
        if type(body) is not dict and (is_dataclass(body) or hasattr(body, "__pydantic_fields__")):
            data, secrets, _ = codec_of(type(body)).encode(body, max_bytes)  # type: ignore[arg-type]
            own = replace(header, secrets=secrets) if secrets else header
        else:
            data, own = _encode(body, max_bytes), header
        # `tuple.__new__` is quicker than a named tuple's constructor.
        jobs.append(tuple.__new__(NewJob, (message_id, own, line + data, priority, wait, 0, ())))
    return jobs


@lru_cache(maxsize=16)  # the messages of a batch share one
def read_line(line: bytes) -> tuple[int, float, float | None]:
    """The priority, the time of publication, and the end of the delay."""
    priority, micros, wait = map(int, line.split())
    published_at = micros / 1e6
    return priority, published_at, published_at + wait / 1e3 if wait else None


@lru_cache(maxsize=256)
def codec_of(model: Any) -> "Codec":
    from forj.core.serialization.codec import Codec

    return Codec(model, _BODY)


def _encode(body: object, max_bytes: int) -> bytes:
    """Encode a body that is no model, and refuse it unless it is plain JSON data."""
    if room_left((body,), max_bytes) < 0:
        scan = ValueScan(_BODY, max_bytes)
        scan.visit(body)
        if scan.drained:
            raise InvalidPayload(f"{_BODY} is not JSON: it holds an iterator; pass a list")
    # pydantic is the quicker encoder, but it also accepts dates, sets and the like. So its output
    # counts only if it parses back to an equal value. The json module judges all other bodies.
    try:
        data = to_json(body)
        if len(data) <= max_bytes and from_json(data, allow_inf_nan=False) == body:
            return data
    except ValueError:
        pass
    try:
        data = _TO_JSON(body).encode()
        if len(data) <= max_bytes:
            _check_shape(body, MAX_NESTING)
            from_json(data)  # fail here, and not in the receiver
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidPayload(
            f"the message's body is not JSON: {error}; pass dicts, lists, text, numbers, booleans "
            "and None, or a pydantic model"
        ) from None
    if len(data) > max_bytes:
        raise too_large(_BODY, max_bytes, len(data))
    return data


def _check_shape(value: object, levels_left: int) -> None:
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):  # it would arrive as text
                raise TypeError(f"the key {quoted(key)} is not text")
        value = value.values()
    elif not isinstance(value, list | tuple):
        return
    if not levels_left:
        raise ValueError(f"it is nested deeper than {MAX_NESTING} levels")
    for item in value:
        if isinstance(item, dict | list | tuple):
            _check_shape(item, levels_left - 1)


def _uuids(count: int) -> list[str]:
    """Random UUIDs (version 4), made in bulk in a tenth of the time that the uuid module takes."""
    noise = bytearray(os.urandom(16 * count))
    noise[6::16] = noise[6::16].translate(_VERSION_4)
    noise[8::16] = noise[8::16].translate(_VARIANT)
    x = noise.hex("-", 2) + "-"  # each UUID is eight groups of four digits; drop three dashes
    return [
        f"{x[at : at + 4]}{x[at + 5 : at + 29]}{x[at + 30 : at + 34]}{x[at + 35 : at + 39]}"
        for at in range(0, 40 * count, 40)
    ]
