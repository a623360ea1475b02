"""Splits a file of payloads, which is JSON Lines or one JSON array."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from forj.core.bounds import too_deep
from forj.core.errors import InvalidPayload

NOT_UTF8 = "this is not UTF-8; save it as UTF-8"
SWELLING = 8  # indentation, escapes or UTF-16 may swell a payload that fits

_LONGEST_ARRAY = 2**26  # characters; unlike lines, it is read whole
_UNDECODED = re.compile("[\udc80-\udcff]")
_SPACE = re.compile(r"\s*")
# Only to find where an item ends, so numbers of any length pass.
_SCANNER = json.JSONDecoder(parse_int=len, parse_float=len)


class PayloadFile:
    """Gives each payload's text, with the number of the line that it starts on."""

    def __init__(self, data: io.BufferedReader, name: str, max_bytes: int) -> None:
        self.name = name
        is_utf16 = data.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        # Bytes that do not decode are kept, so that the error can name their line.
        self._stream = io.TextIOWrapper(
            data, "utf-16" if is_utf16 else "utf-8-sig", errors="surrogateescape"
        )
        self._max_bytes = max_bytes
        self._unread = self._numbered_lines()
        self._read = list(islice(self._unread, 1))
        self.first_line = self._read[0][1].strip() if self._read else ""

    def has_lines_of_arrays(self) -> bool:
        """Whether the first line is a whole array, and another line follows."""
        try:
            _SCANNER.decode(self.first_line)
        except (ValueError, RecursionError):
            return False
        self._read += islice(self._unread, 1)
        return len(self._read) > 1

    def lines(self) -> Iterator[tuple[int, str]]:
        for number, line in chain(self._read, self._unread):
            if len(line) > SWELLING * self._max_bytes:
                raise InvalidPayload(
                    f"{self.name}:{number}: the line is far over the limit of "
                    f"{self._max_bytes:,} bytes; store the data elsewhere and pass a reference, "
                    "or raise QUEUE_MAX_PAYLOAD_BYTES"
                )
            yield self._checked(number, line.strip())

    def array_items(self) -> Iterator[tuple[int, str]]:
        first_number, line = self._read[0]
        text = line + self._stream.read(_LONGEST_ARRAY)
        if self._stream.read(1):
            raise InvalidPayload(
                f"{self.name}: the JSON array is over {_LONGEST_ARRAY:,} characters; write it as "
                "JSON Lines, a payload a line"
            )
        number, counted = first_number, 0
        try:
            for start, end in _item_spans(text):
                number += text.count("\n", counted, start)
                counted = start
                yield self._checked(number, text[start:end])
        except json.JSONDecodeError as error:
            where = f"{self.name}:{first_number + error.lineno - 1}"
            raise InvalidPayload(
                f"{where}: the JSON array is broken at column {error.colno}: {error.msg}"
            ) from None
        except RecursionError:
            raise too_deep(f"{self.name}:{number}: the JSON array") from None

    def _checked(self, number: int, text: str) -> tuple[int, str]:
        if _UNDECODED.search(text):
            raise InvalidPayload(f"{self.name}:{number}: {NOT_UTF8}")
        return number, text

    def _numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Those that are not blank."""
        read_line = partial(self._stream.readline, SWELLING * self._max_bytes + 1)
        for number, line in enumerate(iter(read_line, ""), 1):
            # Files that were joined together have a BOM at each seam.
            line = line.removeprefix("\ufeff")
            if line.strip():
                yield number, line


def _item_spans(text: str) -> Iterator[tuple[int, int]]:
    def skip_space(at: int) -> int:
        return _SPACE.match(text, at).end()  # type: ignore[union-attr]

    at = skip_space(text.index("[") + 1)
    while not text.startswith("]", at):
        _, end = _SCANNER.raw_decode(text, at)
        yield at, end
        at = skip_space(end)
        if text.startswith(",", at):
            at = skip_space(at + 1)
        elif not text.startswith("]", at):
            raise json.JSONDecodeError('Expecting "," or "]"', text, at)
    at = skip_space(at + 1)
    if at < len(text):
        raise json.JSONDecodeError("More follows its end", text, at)
