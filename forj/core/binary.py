"""Bytes in JSON: as text where they are text, and else as "base64:" and their base64."""

import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from forj.core.members import rekeyed, substituted
from forj.core.records import JsonPath
from forj.core.sidecar import Sidecar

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
    """The JSON form of a value that holds these bytes, where they are, and each token's text.

    How pydantic writes bytes is fixed in each model's class. So it is given a token in place of
    each, and the tokens are replaced in what it writes.
    """
    nonce = os.urandom(8).hex()
    by_token = {f"{nonce}{id(blob)}": blob for blob in blobs}
    while True:
        tokens = {id(blob): token.encode() for token, blob in by_token.items()}
        filler = _Filler(by_token)
        plain = filler.fill(dump(substituted(value, tokens)), ())
        if len(filler.found) == len(by_token):
            return plain, filler.sidecar, filler.found
        # The others have a serializer of their own, which must be given the real bytes.
        by_token = {token: by_token[token] for token in filler.found}


class _Filler:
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
    """Turn the text that stands for bytes back into them."""
    root = [plain]
    for path in sidecar.get("bytes", ()):
        holder, last = _holder(root, path)
        holder[last] = to_bytes(holder[last])
    keys_by_holder: dict[int, tuple[Any, dict[str, bytes]]] = {}
    for path in sidecar.get("byte_keys", ()):
        holder, last = _holder(root, path)
        keys_by_holder.setdefault(id(holder), (holder, {}))[1][last] = to_bytes(last)
    for holder, keys in keys_by_holder.values():
        rekeyed(holder, keys)
    return root[0]


def _holder(root: list[Any], path: JsonPath) -> tuple[Any, Any]:
    *steps, last = (0, *path)
    holder: Any = root
    for step in steps:
        holder = holder[step]
    return holder, last
