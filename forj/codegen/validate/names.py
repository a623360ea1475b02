"""Checks that each job has a name, a client attribute and an SQL view of its own."""

from collections.abc import Iterator

from forj.codegen.diagnostics import Diagnostic
from forj.codegen.scan.model import Job
from forj.core.tables import TABLES


def clashing_names(jobs: list[Job]) -> Iterator[Diagnostic]:
    by_name: dict[str, Job] = {}
    by_view: dict[str, Job] = {}
    for job in sorted(jobs, key=lambda job: job.site):
        spec = job.spec
        for name in (spec.name, *spec.aliases):
            first = by_name.setdefault(name, job)
            if first is not job:
                message = f'the job name "{name}" is used twice'
                help = "give each handler a name of its own"
                notes = [f"the other is at {first.site}"]
                yield Diagnostic(job.site, "duplicate-job", message, help, notes)
        if spec.view in TABLES:
            message = f'the SQL view of "{spec.name}" would hide the built-in table {spec.view}'
            help = "rename the job; keep the old name in aliases= if jobs are stored under it"
            yield Diagnostic(job.site, "hidden-table", message, help)
        first = by_view.setdefault(spec.view, job)
        if first.spec.name != spec.name:
            both = f"jobs.{job.attribute}"
            if first.attribute != job.attribute:
                both = f"the SQL view {spec.view}"
            message = f'"{spec.name}" and "{first.spec.name}" would both be {both}'
            notes = [f"the other is at {first.site}"]
            yield Diagnostic(job.site, "duplicate-attribute", message, "rename one of them", notes)
