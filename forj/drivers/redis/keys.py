"""The names of a queue's keys. They share a hash tag, so that a cluster keeps them on one node."""

from functools import lru_cache
from urllib.parse import quote, unquote

from forj.drivers.protocol.rules import home_of

META_KEYS = "forj:{*:meta"  # a pattern for SCAN

_ESCAPES = str.maketrans({"%": "%25", "{": "%7B", "}": "%7D"})


@lru_cache(maxsize=1_024)
def key_of(queue: str, part: str = "meta") -> str:
    home = home_of(queue)
    return f"forj:{{{home.translate(_ESCAPES)}}}{queue.removeprefix(home)}:{part}"


def queue_of(meta_key: str) -> str:
    home, _, group = meta_key.removeprefix("forj:{").removesuffix(":meta").partition("}")
    return unquote(home) + group


@lru_cache(maxsize=1_024)
def tenant_word(tenant: str) -> bytes:
    """A tenant as records and indexes hold it, with no space in it."""
    return quote(tenant, safe="").encode()
