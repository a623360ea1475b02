"""Hides the secrets in a stored value: those noted with it, and those of its type today."""

import json
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

from forj.core.records import MASK, JsonPath
from forj.core.sidecar import json_of

# Where a type has secrets in some JSON. None stands for a type that has none.
Finder: TypeAlias = Callable[[Any], Iterable[JsonPath]] | None


def masked(data: bytes | None, secrets: Collection[JsonPath], find: Finder = None) -> object:
    try:
        root = [json.loads(json_of(data or b"null"), parse_constant=str)]
        paths = [*secrets, *(find(root[0]) if find else ())]
    except (ValueError, RecursionError):  # no forj wrote this, or its numbers are immense
        return MASK if secrets or find else (data or b"").decode(errors="replace")
    for path in paths:
        *steps, last = (0, *path)
        holder: Any = root
        # A chain's step may have dropped a field that was a secret in the last one's result.
        with suppress(LookupError, TypeError):
            for step in steps:
                holder = holder[step]
            if holder[last] is not None:
                holder[last] = MASK
    return root[0]


def masked_json(
    data: bytes | None, secrets: Collection[JsonPath], find: Finder = None
) -> str | None:
    if data is None:
        return None
    if not secrets and not find:
        return json_of(data).decode(errors="replace")
    return json.dumps(masked(data, secrets, find), ensure_ascii=False, separators=(",", ":"))
