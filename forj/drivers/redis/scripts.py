"""Assembles the Lua scripts from their files."""

import hashlib
import json
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from forj.core.bounds import MAX_HISTORY
from forj.core.records import LOST_JOB
from forj.drivers import browsing, formats, protocol

_FOLDER = Path(__file__).with_name("lua")
_CONSTANTS = {
    "FORMAT_VERSION": formats.FORMAT_VERSION,
    "OLDEST_COMPATIBLE": formats.OLDEST_COMPATIBLE,
    "STEP": protocol.STEP,
    "PAGE": protocol.PAGE,
    "PAGE_BYTES": browsing.PAGE_BYTES,
    "WAIT_SAMPLE": protocol.WAIT_SAMPLE,
    "MOST_TURNS": protocol.MOST_TURNS,
    "REVISION_LIFETIME": protocol.REVISION_LIFETIME,
    "PAUSED": protocol.PAUSED,
    "REMINDER": protocol.REMINDER,
    "SENT_MARK": protocol.SENT_MARK,
    "SENT_MARK_LIFETIME": protocol.SENT_MARK_LIFETIME,
    "SUSPECT_AFTER_LOSSES": protocol.SUSPECT_AFTER_LOSSES,
    "FAIL_AFTER_LOSSES": protocol.FAIL_AFTER_LOSSES,
    "LOST_ERROR": protocol.LOST_ERROR,
    "EXPIRED_ERROR": protocol.EXPIRED_ERROR,
    "KILLER_ERROR": protocol.KILLER_ERROR,
    "LOST_JOB": LOST_JOB,
    "MAX_HISTORY": MAX_HISTORY,
}


class Script(NamedTuple):
    source: str
    sha: str


@cache
def script(name: str) -> Script:
    """Put the constants and the layout after a script's flags, and expand `--include FILE`."""
    flags, _, body = _read(f"{name}.lua").partition("\n")
    values = _CONSTANTS | {
        "NEEDS_CURRENT_FORMAT": "no-writes" not in flags and name != "migrate",
        "NEEDS_WHOLE_QUEUE": name not in ("format", "migrate", "repair"),
    }
    constants = [f"local {key} = {json.dumps(value)}" for key, value in values.items()]
    source = _expand("\n".join([flags, *constants, "--include layout.lua", body]))
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


def _expand(source: str) -> str:
    return re.sub(r"(?m)^--include (\S+)$", lambda match: _expand(_read(match[1])), source)


def _read(file: str) -> str:
    return (_FOLDER / file).read_text(encoding="utf-8")
