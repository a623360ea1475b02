"""Assembles the Lua scripts from their files."""

import hashlib
import json
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from forj.core.bounds import MAX_HISTORY
from forj.core.records import LOST_JOB
from forj.drivers import formats
from forj.drivers.protocol import rules

_FOLDER = Path(__file__).with_name("lua")
_CONSTANTS = {
    **{name: value for name, value in vars(rules).items() if name.isupper()},
    "FORMAT_VERSION": formats.FORMAT_VERSION,
    "OLDEST_COMPATIBLE": formats.OLDEST_COMPATIBLE,
    "LOST_JOB": LOST_JOB,
    "MAX_HISTORY": MAX_HISTORY,
}


class Script(NamedTuple):
    source: str
    sha: str


@cache
def script(name: str, is_given_the_time: bool = False) -> Script:
    """A script's line of flags, its constants, `lib/queue.lua`, and then its body.

    With `is_given_the_time`, it takes the time as its last argument, and not from the server.
    """
    flags, _, body = (_FOLDER / f"scripts/{name}.lua").read_text("utf-8").partition("\n")
    constants = _CONSTANTS | {
        "NEEDS_CURRENT_FORMAT": "no-writes" not in flags and name != "migrate",
        "NEEDS_WHOLE_QUEUE": name not in ("format", "migrate", "repair"),
        "IS_GIVEN_THE_TIME": is_given_the_time,
    }
    body = _expand(f"--include lib/queue.lua\n{body}", set())
    # Only those that it names, since Lua allows a function 200 locals.
    lines = [f"local {key} = {json.dumps(constants[key])}" for key in constants if key in body]
    source = "\n".join([flags, *lines, body])
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


def _expand(source: str, included: set[Path]) -> str:
    """Replace each `--include PATTERN` with the files that match, unless they are already in.

    With `--include-apart`, each file is a block of its own, and so keeps its locals to itself.
    """

    def include(line: re.Match[str]) -> str:
        paths = sorted(set(_FOLDER.glob(line["pattern"])) - included)
        included.update(paths)
        texts = [_expand(path.read_text("utf-8"), included) for path in paths]
        return "\n".join(f"do\n{text}\nend" if line["apart"] else text for text in texts)

    return re.sub(r"(?m)^--include(?P<apart>-apart)? (?P<pattern>\S+)$", include, source)
