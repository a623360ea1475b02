"""Finds the breaking changes: those after which a stored job could not run, or not be read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from forj.codegen.config.project import PYPROJECT
from forj.codegen.diagnostics import Diagnostic, Site
from forj.codegen.literals import literal
from forj.codegen.lock.compatibility import NONE_STORED, mismatches
from forj.codegen.lock.values import Schema
from forj.codegen.lock.workflows import workflow_changes
from forj.codegen.source.lock_file import LOCK_FILE, Lock, LockedApp, LockedJob
from forj.core.text import nearest

Sites = Mapping[tuple[str, ...], Site]  # by app and job name; a step's also by its label

_NO_PAYLOAD = {"type": "null"}


@dataclass(frozen=True)
class Break:
    """One breaking change, and how to avoid it."""

    accepted_as: tuple[str, ...]  # the names for `--accept`, the likeliest first
    site: Site
    problem: str
    fix: str
    when: str = NONE_STORED  # it may be accepted

    def diagnostic(self) -> Diagnostic:
        accept = f"once {self.when}, run `forj lock --accept {self.accepted_as[0]}`"
        return Diagnostic(self.site, "breaking-change", self.problem, f"{self.fix}; or, {accept}")


def find_breaks(locked: Lock, current: Lock, sites: Sites) -> Iterator[Break]:
    by_name = {app.name: app for app in current.values()}
    for key, old in locked.items():
        new = by_name.get(old.name) or current.get(key)
        if new is None:
            problem = f'the app "{old.name}" is gone, so its stored jobs would never run'
            yield Break((old.name,), Site(PYPROJECT), problem, f"restore {_table(key)}")
            continue
        if new.name != old.name:
            problem = (
                f'the app "{old.name}" is now "{new.name}", which moves every queue: '
                "workers would no longer see the stored jobs"
            )
            fix = f'keep app = "{old.name}" under {_table(key)}'
            yield Break((old.name, new.name), Site(PYPROJECT), problem, fix)
        yield from _gone_queues(old, new)
        yield from _changed_jobs(old, new, sites)


def _table(script: str) -> str:
    return "[tool.forj]" if script == "app" else f"[tool.forj.apps.{script}]"


def _gone_queues(old: LockedApp, new: LockedApp) -> Iterator[Break]:
    for queue in sorted(set(old.queues) - set(new.queues)):
        fix = f"keep the queue {queue} in {PYPROJECT} until it has drained"
        names = [name for name, job in old.jobs.items() if job.queue == queue]
        for name in names:
            problem = f'the queue "{queue}" is gone, so "{name}" jobs stored there would never run'
            yield Break((name, queue), Site(PYPROJECT), problem, fix)
        if not names:
            problem = f'the queue "{queue}" is gone, so jobs stored there would never run'
            yield Break((queue,), Site(PYPROJECT), problem, fix)


def _changed_jobs(old: LockedApp, new: LockedApp, sites: Sites) -> Iterator[Break]:
    current_names = new.current_names
    added = [name for name in new.jobs if name not in old.jobs]
    for name, job in old.jobs.items():
        # Jobs from before a rename may still wait under an alias.
        if gone := [
            stored_as for stored_as in (name, *job.aliases) if stored_as not in current_names
        ]:
            successor = current_names.get(name) or _likely_successor(name, job, added, new)
            site = sites[new.name, successor] if successor else Site(LOCK_FILE)
            aliases = [*new.jobs[successor].aliases, *gone] if successor else gone
            for stored_as in gone:
                yield _gone_job(stored_as, name, successor, aliases, site)
        for current in dict.fromkeys(
            current_names[n] for n in (name, *job.aliases) if n in current_names
        ):
            yield from _changed_results(name, job, current, new, sites)
            for role in ("payload", "result"):
                stored, read = vars(job)[role], vars(new.jobs[current])[role]
                if role == "payload":
                    stored = as_payload_is_read(stored, read)
                for each in mismatches(stored, read):
                    harm = "could not run" if role == "payload" else "could not be read"
                    problem = f'stored "{name}" jobs {harm}: {role}{each}'
                    site = sites[new.name, current]
                    yield Break((name, current), site, problem, each.fix, each.when or NONE_STORED)
            if job.workflow:
                changes = workflow_changes(job.workflow, new.jobs[current].workflow, old, new)
                for problem, fix, label, when in changes:
                    site = sites.get((new.name, current, label), sites[new.name, current])
                    problem = f'stored "{name}" workflows could not go on: {problem}'
                    yield Break((name, current), site, problem, fix, when)


def as_payload_is_read(stored: Schema, read: Schema) -> Schema:
    """`PayloadCodec` reads no payload as a record with no fields."""
    return {"type": "object"} if stored == _NO_PAYLOAD and "properties" in read else stored


def _changed_results(
    name: str, job: LockedJob, current: str, new: LockedApp, sites: Sites
) -> Iterator[Break]:
    """A job's `forj.Results` must still read what the members of stored batches have returned."""
    read, site = new.jobs[current].results, sites[new.name, current]
    if read is None:
        return
    if job.results is None:
        problem = f'"{current}" now takes forj.Results, which stored "{name}" jobs may not have'
        yield Break((name, current), site, problem, "give the handler that takes them a new name")
        return
    for each in mismatches(job.results, read):
        problem = f'stored "{name}" jobs could not read their batch: results{each}'
        yield Break((name, current), site, problem, each.fix, each.when or NONE_STORED)


def _likely_successor(name: str, job: LockedJob, added: list[str], new: LockedApp) -> str | None:
    """The new job that a vanished one was probably renamed to."""
    alike = [other for other in added if new.jobs[other].payload == job.payload]
    return alike[0] if len(alike) == 1 else nearest(name, alike or added)


def _gone_job(
    stored_as: str, name: str, successor: str | None, aliases: list[str], site: Site
) -> Break:
    what = "job" if stored_as == name else "alias"
    problem = f'the {what} "{stored_as}" is gone, so stored jobs of that name would never run'
    current = f'"{successor}"' if successor else "its successor"
    listed = ", ".join(map(literal, aliases))
    if len(aliases) == 1:
        listed += ","
    fix = f"if it was renamed, add aliases=({listed}) to {current}"
    return Break((stored_as, name), site, problem, fix)
