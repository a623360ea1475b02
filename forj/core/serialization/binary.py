"""Bytes in JSON. Readable UTF-8 is stored as text, and anything else as "base64:...".

The sidecar lists the paths where text stands for bytes.
"""

import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from forj.core.records import JsonPath
from forj.core.serialization.members import rekeyed, substituted
from forj.core.serialization.sidecar import Sidecar, locate

PREFIX = "base64:"


def to_text(blob: bytes | bytearray) -> str:
    if b"\0" not in blob and not blob.startswith(PREFIX.encode()):
        with suppress(UnicodeDecodeError):
            return blob.decode()
    return PREFIX + b64encode(blob).decode()


def to_bytes(text: str) -> bytes:
    if text.startswith(PREFIX):
        return b64decode(text.removeprefix(PREFIX), validate=True)
    return text.encode()


def dump_with_bytes(
    value: object, blobs: Iterable[bytes | bytearray], dump: Callable[[object], Any]
) -> tuple[Any, Sidecar, dict[Any, str]]:
    """Serialize a value that holds `blobs`. Returns its JSON form, its sidecar, and text by token.

    How pydantic writes bytes is fixed in each model's class, and cannot be chosen for one call. So
    each blob is swapped for a unique token, and the tokens are replaced in what pydantic writes.
    """
    nonce = os.urandom(8).hex()
    by_token = {f"{nonce}{id(blob)}": blob for blob in blobs}
    while True:
        tokens = {id(blob): token.encode() for token, blob in by_token.items()}
        filler = _Filler(by_token)
        plain = filler.fill(dump(substituted(value, tokens)), ())
        if len(filler.found) == len(by_token):
            return plain, filler.sidecar, filler.found
        # A token that did not come out has met a custom serializer, which needs the real bytes.
        # Try again without the tokens of those blobs.
        by_token = {token: by_token[token] for token in filler.found}


class _Filler:
    """Replaces the tokens in parsed JSON by their blobs' text, and records where they were."""

    def __init__(self, by_token: dict[str, bytes | bytearray]) -> None:
        self.found: dict[str, str] = {}
        self.sidecar: Sidecar = {}
        self._by_token = by_token

    def fill(self, plain: Any, path: JsonPath) -> Any:
        if isinstance(plain, list):
            return [self.fill(item, (*path, index)) for index, item in enumerate(plain)]
        if isinstance(plain, dict):
            return dict(self._fill_item(key, item, path) for key, item in plain.items())
        if isinstance(plain, str) and plain in self._by_token:
            self.sidecar.setdefault("bytes", []).append(path)
            return self._text(plain)
        return plain

    def _fill_item(self, key: str, item: Any, path: JsonPath) -> tuple[str, Any]:
        if key not in self._by_token:
            return key, self.fill(item, (*path, key))
        key = self._text(key)
        item = self.fill(item, (*path, key))
        self.sidecar.setdefault("byte_keys", []).append((*path, key))
        return key, item

    def _text(self, token: str) -> str:
        if token not in self.found:
            self.found[token] = to_text(self._by_token[token])
        return self.found[token]


def with_bytes(plain: Any, sidecar: Sidecar) -> Any:
    """Turn the text at the sidecar's paths back into bytes."""
    root = [plain]
    for path in sidecar.get("bytes", ()):
        holder, last = locate(root, path)
        holder[last] = to_bytes(holder[last])
    keys_by_holder: dict[int, tuple[Any, dict[str, bytes]]] = {}
    for path in sidecar.get("byte_keys", ()):
        holder, last = locate(root, path)
        keys_by_holder.setdefault(id(holder), (holder, {}))[1][last] = to_bytes(last)
    for holder, keys in keys_by_holder.values():
        rekeyed(holder, keys)
    return root[0]
