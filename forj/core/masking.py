"""Hides the secrets in a stored payload or result, by their paths and without its type."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from forj.core.records import MASK, JsonPath


def masked(data: bytes | None, secrets: Collection[JsonPath]) -> object:
    try:
        root = [json.loads(data or b"null", parse_constant=str)]
    except (ValueError, RecursionError):  # no forj wrote this, or its numbers are immense
        return MASK if secrets else (data or b"").decode(errors="replace")
    for path in secrets:
        *steps, last = (0, *path)
        holder: Any = root
        # A chain's step may have dropped a field that was a secret in the last one's result.
        with suppress(LookupError, TypeError):
            for step in steps:
                holder = holder[step]
            if holder[last] is not None:
                holder[last] = MASK
    return root[0]


def masked_json(data: bytes | None, secrets: Collection[JsonPath]) -> str | None:
    if data is None or not secrets:
        return None if data is None else data.decode(errors="replace")
    return json.dumps(masked(data, secrets), ensure_ascii=False, separators=(",", ":"))
