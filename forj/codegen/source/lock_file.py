"""The lock file's contents, and its form on disk."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from forj.codegen.diagnostics import BuildFailed, Diagnostic, Site
from forj.core.manifest import StepSpec
from forj.core.quoting import quoted
from forj.core.text import decode_file, shorten

LOCK_FILE = "forj.lock"
LOCK_FORMAT = 2  # which added workflows and revisions

# A condition of a step is the digest of a test, or else a label or a name after one of these.
FAILURE = "failure of "
UNDER = "under "  # a guard
NOT = "not "  # before a digest or a failure

# For git's conflict markers: (the part that a line is in, its marker) -> the part that follows.
_MARKERS: dict[tuple[str | None, str], str | None] = {
    (None, "<<<<<<<"): "ours",
    ("ours", "|||||||"): "base",
    ("ours", "======="): "theirs",
    ("base", "======="): "theirs",
    ("theirs", ">>>>>>>"): None,
}
_OPTIONAL = ("workflow", "revision", "revision_of")
_DEEPEST = 200  # so that comparing two schemas stays within Python's recursion limit


@dataclass(frozen=True)
class LockedStep:
    """See `StepSpec` and `WorkflowStep`."""

    kind: str
    name: str
    key: str | None = None
    aliases: list[str] = field(default_factory=list)
    jobs: list[str] = field(default_factory=list)
    collects: bool | None = False
    guards: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    again_after: list[str] = field(default_factory=list)
    keys: dict[str, list[str]] = field(default_factory=dict)
    ways: list[list[str]] = field(default_factory=list)
    despite: list[str] = field(default_factory=list)

    def label(self, alias: str | None = None) -> str:
        return StepSpec(self.kind, alias or self.name, key=self.key).label


@dataclass(frozen=True)
class LockedWorkflow:
    steps: list[LockedStep]
    signals: dict[str, dict[str, Any]]  # each one's schema
    retired: list[str] = field(default_factory=list)  # the names that `flow.added` no longer has

    @property
    def additions(self) -> set[str]:
        return {step.name for step in self.steps if step.kind == "added"}


@dataclass(frozen=True)
class LockedJob:
    """What a stored job depends on. `payload` and `result` are JSON schemas."""

    queue: str
    aliases: list[str]
    payload: dict[str, Any]
    result: dict[str, Any]
    results: dict[str, Any] | None = None  # of each item, if it takes `forj.Results`
    workflow: LockedWorkflow | None = None
    revision: int = 0
    # A digest of the payload that has this revision. It makes two branches conflict if both have
    # raised it, where git would otherwise give their merged payload the number that each had.
    revision_of: str = ""


@dataclass(frozen=True)
class LockedApp:
    name: str
    queues: list[str]
    jobs: dict[str, LockedJob]

    @cached_property
    def current_names(self) -> dict[str, str]:
        """For each name that a job may be stored under, the job that would run it."""
        return {alias: name for name, job in self.jobs.items() for alias in (name, *job.aliases)}


Lock: TypeAlias = dict[str, LockedApp]  # by the app's entry in bin/


def format_lock(lock: Lock) -> str:
    """Sorted, a value a line, and with nothing that spans jobs, so that branches merge."""
    apps = {
        key: {
            "name": app.name,
            "queues": app.queues,
            "jobs": {name: _written(job) for name, job in app.jobs.items()},
        }
        for key, app in lock.items()
    }
    jobs = (job for app in lock.values() for job in app.jobs.values())
    is_plain = not any(job.workflow or job.revision or job.results is not None for job in jobs)
    document = {"format": 1 if is_plain else LOCK_FORMAT, "apps": apps}
    return json.dumps(document, indent=2, sort_keys=True) + "\n"


def _written(job: LockedJob) -> dict[str, Any]:
    """Without what only some jobs and steps have."""
    written = asdict(job)
    if job.results is None:
        del written["results"]
    if workflow := written["workflow"]:
        blank = vars(LockedStep("", ""))
        workflow["steps"] = [
            {name: value for name, value in step.items() if value != blank[name]}
            for step in workflow["steps"]
        ]
    return {name: v for name, v in written.items() if v or name not in _OPTIONAL}


def read_locks(root: Path, data: bytes | None = None) -> list[Lock]:
    """The lock in the file: none if there is no file, and two if a merge left it in conflict.

    `data` stands in for the file's content.
    """
    try:
        text = decode_file((root / LOCK_FILE).read_bytes() if data is None else data)
        return [_parse(_loaded(side)) for side in dict.fromkeys(_sides(text))]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        site = Site(LOCK_FILE, getattr(error, "lineno", 1), getattr(error, "colno", 1))
        help = "restore it from version control; deleting it forgets what stored jobs look like"
        message = f"cannot read this lock file: {shorten(str(error), 300)}"
        raise BuildFailed([Diagnostic(site, "bad-lock", message, help)]) from None


def _sides(text: str) -> tuple[str, str]:
    """The text as each side of a merge has it. An unfinished conflict is left as it is."""
    parts: dict[str, list[str]] = {"ours": [], "base": [], "theirs": []}
    within = None
    for line in text.splitlines(keepends=True):
        if (within, line[:7]) in _MARKERS:
            within = _MARKERS[within, line[:7]]
        elif within:
            parts[within].append(line)
        else:
            parts["ours"].append(line)
            parts["theirs"].append(line)
    return (text, text) if within else ("".join(parts["ours"]), "".join(parts["theirs"]))


def _loaded(text: str) -> Any:
    with suppress(RecursionError):
        document = json.loads(text)
        if _is_within(document, _DEEPEST):
            return document
    raise ValueError(f"it is nested deeper than {_DEEPEST} levels")


def _is_within(value: object, levels: int) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    members = value if isinstance(value, list) else []
    return levels > 0 and all(_is_within(member, levels - 1) for member in members)


def _parse(document: dict[str, Any]) -> Lock:
    if not isinstance(document["format"], int):
        raise ValueError(f'its "format" must be a number, not {quoted(document["format"])}')
    if document["format"] > LOCK_FORMAT:
        message = f"a newer forj wrote this lock file, in format {quoted(document['format'])}"
        raise BuildFailed([Diagnostic(Site(LOCK_FILE), "bad-lock", message, "upgrade forj-jobs")])
    return {key: _app(app) for key, app in document["apps"].items()}


def _app(app: dict[str, Any]) -> LockedApp:
    jobs = {name: _job(job) for name, job in app["jobs"].items()}
    names = [app["name"], *app["queues"]]
    for name, job in jobs.items():
        names += [job.queue, *job.aliases]
        schemas = [job.payload, job.result, job.results or {}]
        if job.workflow:
            schemas += job.workflow.signals.values()
            names += job.workflow.retired
            for step in job.workflow.steps:
                names += [step.kind, step.name, *step.aliases, *step.jobs, *step.guards]
                names += [*step.after, *step.again_after, *step.despite]
                names += [name for some in (*step.keys.values(), *step.ways) for name in some]
        if type(job.revision) is not int:
            raise ValueError(f"the revision of {quoted(name)} is no whole number")
        if not all(isinstance(schema, dict) for schema in schemas):
            raise ValueError(f"a schema of {quoted(name)} is no JSON object")
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"a name must be text, not {quoted(name)}")
    return LockedApp(app["name"], app["queues"], jobs)


def _job(written: dict[str, Any]) -> LockedJob:
    job = LockedJob(**written)
    if not (workflow := written.get("workflow")):
        return replace(job, workflow=None)
    steps = [LockedStep(**step) for step in workflow["steps"]]
    return replace(job, workflow=LockedWorkflow(**workflow | {"steps": steps}))
