"""The changes since a lock after which a stored job could no longer run, or be read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from forj.codegen.diagnostics import Diagnostic, Site
from forj.codegen.layout import literal
from forj.codegen.lock.compatibility import mismatches
from forj.codegen.lock.file import LOCK_FILE, Lock, LockedApp, LockedJob
from forj.codegen.project import PYPROJECT
from forj.core.text import nearest

Sites = Mapping[tuple[str, str], Site]  # by app and job name


@dataclass(frozen=True)
class Break:
    accepted_as: tuple[str, ...]  # the names for `--accept`, the likeliest first
    site: Site
    problem: str
    fix: str

    def diagnostic(self) -> Diagnostic:
        accept = f"once no such job is stored, run `forj lock --accept {self.accepted_as[0]}`"
        return Diagnostic(
            self.site, "breaking-change", self.problem, help=f"{self.fix}; or, {accept}"
        )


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
    heirs = {alias: name for name, job in new.jobs.items() for alias in (name, *job.aliases)}
    added = [name for name in new.jobs if name not in old.jobs]
    for name, job in old.jobs.items():
        # Jobs from before a rename may still wait under an alias.
        if gone := [stored_as for stored_as in (name, *job.aliases) if stored_as not in heirs]:
            successor = heirs.get(name) or _likely_successor(name, job, added, new)
            site = sites[new.name, successor] if successor else Site(LOCK_FILE)
            aliases = [*new.jobs[successor].aliases, *gone] if successor else gone
            for stored_as in gone:
                yield _gone_job(stored_as, name, successor, aliases, site)
        for heir in dict.fromkeys(heirs[n] for n in (name, *job.aliases) if n in heirs):
            for role in ("payload", "result"):
                for path, problem, fix in mismatches(vars(job)[role], vars(new.jobs[heir])[role]):
                    harm = "could not run" if role == "payload" else "could not be read"
                    problem = f'stored "{name}" jobs {harm}: {role}{path} {problem}'
                    yield Break((name, heir), sites[new.name, heir], problem, fix)


def _likely_successor(name: str, job: LockedJob, added: list[str], new: LockedApp) -> str | None:
    alike = [other for other in added if new.jobs[other].payload == job.payload]
    return alike[0] if len(alike) == 1 else nearest(name, alike or added)


def _gone_job(
    stored_as: str, name: str, successor: str | None, aliases: list[str], site: Site
) -> Break:
    what = "job" if stored_as == name else "alias"
    problem = f'the {what} "{stored_as}" is gone, so stored jobs of that name would never run'
    heir = f'"{successor}"' if successor else "its successor"
    listed = ", ".join(map(literal, aliases)) + "," * (len(aliases) == 1)
    fix = f"if it was renamed, add aliases=({listed}) to {heir}"
    return Break((stored_as, name), site, problem, fix)
