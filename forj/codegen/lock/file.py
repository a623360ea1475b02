"""The lock file's contents, and its form on disk."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

from forj.codegen.diagnostics import BuildFailed, Diagnostic, Site
from forj.core.quoting import quoted
from forj.core.text import decode_file, shorten

LOCK_FILE = "forj.lock"
LOCK_FORMAT = 1

# Which part of a conflict each marker leads from, and to.
_MARKERS: dict[tuple[str | None, str], str | None] = {
    (None, "<<<<<<<"): "ours",
    ("ours", "|||||||"): "base",
    ("ours", "======="): "theirs",
    ("base", "======="): "theirs",
    ("theirs", ">>>>>>>"): None,
}
_DEEPEST = 200  # so that comparing two schemas stays within Python's recursion limit


@dataclass(frozen=True)
class LockedJob:
    queue: str
    aliases: list[str]
    payload: dict[str, Any]
    result: dict[str, Any]


@dataclass(frozen=True)
class LockedApp:
    name: str
    queues: list[str]
    jobs: dict[str, LockedJob]


Lock: TypeAlias = dict[str, LockedApp]  # by the app's entry in bin/


def format_lock(lock: Lock) -> str:
    """Sorted, a value a line, and with nothing that spans jobs, so that branches merge."""
    document = {"format": LOCK_FORMAT, "apps": {key: asdict(app) for key, app in lock.items()}}
    return json.dumps(document, indent=2, sort_keys=True) + "\n"


def read_locks(root: Path) -> list[Lock]:
    """None if there is no file, and both sides of one that a merge has left in conflict."""
    try:
        text = decode_file((root / LOCK_FILE).read_bytes())
        return [_parse(_loaded(side)) for side in dict.fromkeys(_sides(text))]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        site = Site(LOCK_FILE, getattr(error, "lineno", 1), getattr(error, "colno", 1))
        help = "restore it from version control; deleting it forgets what stored jobs look like"
        message = f"cannot read this lock file: {shorten(str(error), 300)}"
        raise BuildFailed([Diagnostic(site, "bad-lock", message, help=help)]) from None


def _sides(text: str) -> tuple[str, str]:
    """Ours and theirs. Markers that make no whole conflict are left for the parser to report."""
    parts: dict[str, list[str]] = {"ours": [], "base": [], "theirs": []}
    within = None
    for line in text.splitlines(keepends=True):
        if (within, line[:7]) in _MARKERS:
            within = _MARKERS[within, line[:7]]
        else:
            for side in [within] if within else ["ours", "theirs"]:
                parts[side].append(line)
    return (text, text) if within else ("".join(parts["ours"]), "".join(parts["theirs"]))


def _loaded(text: str) -> Any:
    too_deep = ValueError(f"it is nested deeper than {_DEEPEST} levels")
    try:
        document = json.loads(text)
    except RecursionError:
        raise too_deep from None
    level = [document]
    for _ in range(_DEEPEST):
        holders = [each.values() if isinstance(each, dict) else each for each in level]
        level = [
            member
            for holder in holders
            if not isinstance(holder, str | int | float | None)
            for member in holder
        ]
    if level:
        raise too_deep
    return document


def _parse(document: dict[str, Any]) -> Lock:
    if not isinstance(document["format"], int):
        raise ValueError(f'its "format" must be a number, not {quoted(document["format"])}')
    if document["format"] > LOCK_FORMAT:
        message = f"a newer forj wrote this lock file, in format {quoted(document['format'])}"
        raise BuildFailed(
            [Diagnostic(Site(LOCK_FILE), "bad-lock", message, help="upgrade forj-jobs")]
        )
    return {key: _app(app) for key, app in document["apps"].items()}


def _app(app: dict[str, Any]) -> LockedApp:
    jobs = {name: LockedJob(**job) for name, job in app["jobs"].items()}
    names = [app["name"], *app["queues"]]
    for name, job in jobs.items():
        names += [job.queue, *job.aliases]
        if not isinstance(job.payload, dict) or not isinstance(job.result, dict):
            raise ValueError(f"a schema of {quoted(name)} is no JSON object")
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"a name must be text, not {quoted(name)}")
    return LockedApp(app["name"], app["queues"], jobs)
