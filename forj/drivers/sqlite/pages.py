"""Reads rows straight from a SQLite file's pages, for when damage keeps SQLite from finding them.

The layout is that of "Database File Format" in SQLite's documentation.
"""

import mmap
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

Value = int | str | bytes | None

_MAGIC = b"SQLite format 3\0"
_DEFAULT_PAGE_SIZE = 4_096
_TABLE_LEAF = 0x0D
_INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS: dict[int, Value] = {0: None, 8: 0, 9: 1}
_DAMAGE = (IndexError, ValueError, struct.error)


def rows_in_pages(path: Path) -> Iterator[tuple[int, list[Value]]]:
    """Each rowid and row that can be decoded, of whichever table."""
    with path.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        file = _File(data)
        free = file.free_pages()  # they may still hold rows that were deleted
        for number in range(2, file.count + 1):
            if number not in free and (page := file.page(number))[0] == _TABLE_LEAF:
                for index in range(min(_number(page, 3, 2), len(page) // 2)):
                    with suppress(*_DAMAGE):
                        yield file.cell(page, _number(page, 8 + 2 * index, 2))


class _File:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._has_header = data[:16] == _MAGIC
        size = _number(data[:18], 16, 2) if self._has_header else _DEFAULT_PAGE_SIZE
        self._size = 65_536 if size == 1 else max(size, 512)
        self.count = len(data) // self._size

    def page(self, number: int) -> bytes:
        if not 1 <= number <= self.count:
            raise ValueError("no such page")
        return self._data[(number - 1) * self._size : number * self._size]

    def free_pages(self) -> set[int]:
        free: set[int] = set()
        trunk = _number(self._data[:36], 32, 4) if self._has_header else 0
        with suppress(*_DAMAGE):
            while trunk and trunk not in free:
                page = self.page(trunk)
                free |= {trunk, *struct.unpack_from(f">{_number(page, 4, 4)}I", page, 8)}
                trunk = _number(page, 0, 4)
        return free

    def cell(self, page: bytes, at: int) -> tuple[int, list[Value]]:
        length, at = _varint(page, at)
        rowid, at = _varint(page, at)
        if length > len(self._data):
            raise ValueError("longer than the file")
        local = self._local_length(length)
        record, following = bytearray(page[at : at + local]), _number(page, at + local, 4)
        while len(record) < length:
            overflow = self.page(following)
            following = _number(overflow, 0, 4)
            record += overflow[4:]
        if local < length and following:
            raise ValueError("its last page has been overwritten")
        return rowid, _values(bytes(record[:length]))

    def _local_length(self, length: int) -> int:
        """How much of a record is in its cell. The rest is in a chain of overflow pages."""
        most, least = self._size - 35, (self._size - 12) * 32 // 255 - 23
        if length <= most:
            return length
        fitting = least + (length - least) % (self._size - 4)
        return fitting if fitting <= most else least


def _values(record: bytes) -> list[Value]:
    header_end, at = _varint(record, 0)
    values: list[Value] = []
    start = header_end
    while at < header_end:
        kind, at = _varint(record, at)
        size = _INTEGER_SIZES.get(kind, max(kind - 12, 0) // 2)
        data, start = record[start : start + size], start + size
        if kind in _INTEGER_SIZES:
            values.append(int.from_bytes(data, signed=True))
        elif kind >= 12:
            values.append(data.decode() if kind % 2 else data)
        elif kind in _CONSTANTS:
            values.append(_CONSTANTS[kind])
        else:
            raise ValueError("forj stores no such value")
    if start != len(record):
        raise ValueError("its parts do not add up")
    return values


def _number(data: bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size])


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Returns it, and where it ends."""
    value = 0
    for offset in range(8):
        byte = data[at + offset]
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value, at + offset + 1
    return value << 8 | data[at + 8], at + 9
