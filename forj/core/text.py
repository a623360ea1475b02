"""Text from users and for users: reading it, showing it safely, and suggesting corrections."""

import codecs
import re
from collections.abc import Iterable

# Control characters, line and direction overrides, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_file(data: bytes) -> str:
    """Decode a text file as editors save it: UTF-8 or UTF-16, with a BOM or CRLF."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return re.sub("\r\n?", "\n", data.decode("utf-16" if is_utf16 else "utf-8-sig"))


def printable(text: str, *, keep: str = "") -> str:
    """Escape what a terminal or a log reader would act on, but for the characters in `keep`."""
    if text.isprintable():  # most text, and a tenth of the time
        return text
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a long text: a traceback says most at its two ends."""
    if len(text) <= limit:
        return text
    gap = " [...] "
    half = (limit - len(gap)) // 2
    return text[:half] + gap + text[-half:]


def nearest(name: str, valid: Iterable[str]) -> str | None:
    import difflib

    name = name[:1_000]  # the time to compare grows with its length
    return next(iter(difflib.get_close_matches(name, list(valid), n=1)), None)


def suggest(name: str, valid: Iterable[str]) -> str:
    """Point from a wrong name to the nearest valid one, or else to the first few."""
    names = sorted(valid)
    match = nearest(name, names)
    if match:
        return f'did you mean "{match}"?'
    if not names:
        return "there are none"
    return "choose from " + ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
