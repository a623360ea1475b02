"""Metadata as every store indexes it: one label for each entry, in the order of its bytes.

A label is the key, the start of the value, and a checksum of the tenant, with NULs between them.
None holds the byte 0xFF, since UTF-8 has no use for it.
"""

from zlib import crc32

from forj.core.records import Header
from forj.drivers.protocol.inspection import ByLabel

LABEL_BYTES = 128  # of a metadata value, as UTF-8, that are indexed


def labels_of(header: Header) -> list[bytes]:
    ending = b"\0" + _checksum(header.tenant or "")
    return sorted({_stem(key, value) + ending for key, value in header.metadata.items()})


def label_range(path: ByLabel) -> tuple[bytes, bytes]:
    """The path's labels are from the first on, and before the second."""
    start = _stem(path.key, path.value)
    if not path.is_prefix:
        start += b"\0" if path.tenant is None else b"\0" + _checksum(path.tenant)
    return start, start + b"\xff\xff"


def _stem(key: str, value: str) -> bytes:
    return _utf8(key) + b"\0" + _utf8(value)[:LABEL_BYTES]


def _checksum(tenant: str) -> bytes:
    return b"%08x" % crc32(_utf8(tenant))


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
