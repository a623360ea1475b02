"""Replaces the secrets in a stored value by asterisks.

A field is masked if it was a secret when the job was stored, or is one in the type today.
"""

import json
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

from forj.core.records import MASK, JsonPath
from forj.core.serialization.sidecar import json_of, locate

# Takes parsed JSON, and gives the paths of its secrets. None stands for a type that has none.
Finder: TypeAlias = Callable[[Any], Iterable[JsonPath]] | None


def masked(data: bytes | None, secrets: Collection[JsonPath], find: Finder = None) -> object:
    """Parse a stored value, and mask the recorded `secrets` and those that `find` adds."""
    try:
        root = [json.loads(json_of(data or b"null"), parse_constant=str)]
        paths = [*secrets, *(find(root[0]) if find else ())]
    except (ValueError, RecursionError):  # it is not JSON, or has a number too long to parse
        return MASK if secrets or find else (data or b"").decode(errors="replace")
    for path in paths:
        # A path may lead nowhere: a chain's step can drop a field of the previous step's result.
        with suppress(LookupError, TypeError):
            holder, last = locate(root, path)
            if holder[last] is not None:
                holder[last] = MASK
    return root[0]


def masked_json(
    data: bytes | None, secrets: Collection[JsonPath], find: Finder = None
) -> str | None:
    """Like `masked`, but as JSON text. A value with no secrets is not parsed at all."""
    if data is None:
        return None
    if not secrets and not find:
        return json_of(data).decode(errors="replace")
    return json.dumps(masked(data, secrets, find), ensure_ascii=False, separators=(",", ":"))
