"""What the wiring takes from the lock file, since the source cannot tell what it once was."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from forj.codegen.diagnostics import BuildFailed
from forj.codegen.source.lock_file import read_locks
from forj.core.manifest import JobSpec


class Remembered(NamedTuple):
    revision: int = 0
    additions: tuple[str, ...] = ()  # the names that `flow.added` has ever had


def read_memory(root: Path, script: str) -> dict[str, Remembered]:
    """By job, for those that have any. A lock that cannot be read is left to `forj check`."""
    try:
        apps = [lock[script] for lock in read_locks(root) if script in lock]
    except BuildFailed:
        return {}
    memory: dict[str, Remembered] = {}
    for name, job in (each for app in apps for each in app.jobs.items()):
        additions = (*job.workflow.additions, *job.workflow.retired) if job.workflow else ()
        if job.revision or additions:
            own = Remembered(job.revision, additions)
            memory[name] = _merged([own, memory.get(name, Remembered())])
    return memory


def with_memory(spec: JobSpec, memory: Mapping[str, Remembered]) -> JobSpec:
    known = [memory[name] for name in (spec.name, *spec.aliases) if name in memory]
    if not known:
        return spec
    workflow = spec.workflow
    revision, additions = _merged([*known, Remembered(0, workflow.additions if workflow else ())])
    return replace(
        spec, revision=revision, workflow=workflow and replace(workflow, additions=additions)
    )


def _merged(parts: list[Remembered]) -> Remembered:
    additions = {name for part in parts for name in part.additions}
    return Remembered(max(part.revision for part in parts), tuple(sorted(additions)))
