"""The documented limits on what is stored, and the functions that check input against them."""

import re
from collections.abc import Mapping

from forj.core.errors import InvalidOption, InvalidPayload
from forj.core.quoting import quoted

MAX_KEY_LENGTH = 255  # characters in an id, a tenant, a name or a metadata key
MAX_LIMIT_BYTES = 1_600  # of a limit's encoded key and tenant, so that Postgres can index them
MAX_NESTING = 200  # of a payload or result; pydantic's JSON parser enforces it
MAX_METADATA_BYTES = 8_192
MAX_ERROR_LENGTH = 2_000
MAX_TRACEBACK_LENGTH = 8_000
MAX_HISTORY = 25  # attempts kept with a job
MAX_LOG_LINES = 50  # of `ctx.log`, kept with an attempt
MAX_LOG_BYTES = 8_192  # of those lines together, as they are stored
MAX_LOG_LINE_LENGTH = 600  # characters; at 12 bytes each, the worst, one line still fits
MAX_WORKFLOW_CALLS = 10_000  # of `flow.run`, `gather`, `sleep`, `wait` and `added`, together
MAX_WORKFLOW_STEPS = 100_000  # jobs that one workflow dispatches
MAX_RETRIES = 1_000_000
MAX_WORKERS = 100_000
LOWEST_PRIORITY = 99

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def too_large(what: str, max_bytes: int, size: int | None = None) -> InvalidPayload:
    measured = "" if size is None else f"{size:,} bytes, "
    return InvalidPayload(
        f"{what} is {measured}over the limit of {max_bytes:,} bytes; store the data elsewhere "
        "and pass a reference, or raise QUEUE_MAX_PAYLOAD_BYTES"
    )


def too_deep(what: str) -> InvalidPayload:
    return InvalidPayload(
        f"{what} contains itself, or is nested deeper than the limit of {MAX_NESTING} levels; "
        "flatten it"
    )


def check_count(value: object, what: str, least: int, most: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= most:
        raise InvalidOption(
            f"{what} must be a whole number from {least} to {most:,}, not {quoted(value)}"
        )
    return int(value)


def check_retries(value: object) -> int:
    return check_count(value, "retries", 0, MAX_RETRIES)


def check_priority(value: object) -> int:
    return check_count(value, "priority", 0, LOWEST_PRIORITY)


def check_key(value: object, what: str) -> str:
    if isinstance(value, str) and not 1 <= len(value) <= MAX_KEY_LENGTH:
        raise InvalidOption(
            f"{what} must have 1 to {MAX_KEY_LENGTH} characters, not {len(value):,}"
        )
    return _check_text(value, what)


def check_metadata(value: object, what: str = "metadata") -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise InvalidOption(f"{what} must map text to text, not be {type(value).__name__}")
    checked = {}
    size = 0
    for key, text in value.items():
        if isinstance(text, str):
            text = text[: MAX_METADATA_BYTES + 1]  # enough to refuse it, however long it is
        checked[check_key(key, f"a {what} key")] = _check_text(text, f"{what}[{key!r}]")
        size += len(key.encode()) + len(text.encode())
        if size > MAX_METADATA_BYTES:
            raise InvalidOption(
                f"{what} is over the limit of {MAX_METADATA_BYTES:,} bytes; "
                "put large values in the payload"
            )
    return checked


def _check_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InvalidOption(f"{what} must be text, not {type(value).__name__}; pass str(value)")
    if _UNSTORABLE.search(value):
        raise InvalidOption(f"{what} must not hold NUL or a lone surrogate")
    return str.__str__(value)  # turns a subclass, such as a StrEnum, into a plain str
