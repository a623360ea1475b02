"""Works out what the lock file should say now.

Schemas need the real types, so this runs `bin/app job:schemas`, which imports the app in a process
of its own.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forj.codegen.config.project import AppConfig, Project
from forj.codegen.diagnostics import BuildFailed, Diagnostic, Site
from forj.codegen.generate import Plan, plan
from forj.codegen.launch import app_command, app_environment, run_captured
from forj.codegen.literals import literal
from forj.codegen.scan.model import Declarations, WorkflowStep
from forj.codegen.source.lock_file import Lock, LockedApp, LockedJob, LockedStep, LockedWorkflow

_TRACEBACK_LINES = 12


@dataclass
class Snapshot:
    """The current state of every app, in the lock file's terms."""

    apps: list[tuple[AppConfig, Declarations]]
    lock: Lock = field(default_factory=dict)
    sites: dict[tuple[str, ...], Site] = field(default_factory=dict)
    problems: list[Diagnostic] = field(default_factory=list)  # with any, `lock` is incomplete
    without_outbox: list[AppConfig] = field(default_factory=list)  # Django apps with no outbox
    python: str = sys.executable  # the one that runs the app


def take_snapshot(project: Project) -> Snapshot:
    """Raises `BuildFailed` if the wiring is out of date."""
    planned = plan(project)
    if planned.changes:
        raise BuildFailed(_stale_wiring(planned))
    snapshot = Snapshot(planned.apps)
    for app, found in planned.apps:
        try:
            answer = _fetch_schemas(project, app)
        except Diagnostic as diagnostic:
            snapshot.problems.append(diagnostic)
        else:
            snapshot.python = answer["python"]
            _add(snapshot, app, found, answer["jobs"], answer["signals"])
            snapshot.problems += _unfit_schedules(found, answer.get("schedules", {}))
            if answer.get("lacks_outbox"):
                snapshot.without_outbox.append(app)
    return snapshot


def _fetch_schemas(project: Project, app: AppConfig) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder) / "schemas.json"
        command = app_command(project, app, "job:schemas", str(answer))
        done = run_captured(command, project, app_environment())
        if answer.exists():
            return json.loads(answer.read_text())
    site = Site(project.shown(app.output_folder / "registry.py"))
    message = f"cannot import the handlers of {app.name}"
    help = "a worker would fail the same way; this command needs the environment that it has"
    traceback = done.stderr.splitlines()[-_TRACEBACK_LINES:]
    raise Diagnostic(site, "import-failed", message, help, traceback)


def _add(
    snapshot: Snapshot, app: AppConfig, found: Declarations, schemas: Any, signals: Any
) -> None:
    jobs = {}
    for job in found.jobs:
        spec = job.spec
        snapshot.sites[app.name, spec.name] = job.site
        for problem in (*schemas[spec.name].values(), *signals[spec.name].values()):
            if isinstance(problem, str):
                help = "use a pydantic model, a dataclass or plain data; pass an id for the rest"
                snapshot.problems.append(Diagnostic(job.site, "not-json", problem, help))
        snapshot.sites |= {(app.name, spec.name, step.spec.label): step.site for step in job.steps}
        steps = sorted(map(_locked_step, job.steps), key=LockedStep.label)
        workflow = LockedWorkflow(steps, signals[spec.name]) if spec.workflow else None
        jobs[spec.name] = LockedJob(
            spec.queue, sorted(spec.aliases), **schemas[spec.name], workflow=workflow
        )
    snapshot.lock[app.script] = LockedApp(app.name, [queue.name for queue in app.queues], jobs)


def _locked_step(step: WorkflowStep) -> LockedStep:
    spec = step.spec
    return LockedStep(
        kind=spec.kind,
        name=spec.name,
        key=spec.key,
        aliases=sorted(spec.aliases),
        jobs=list(spec.jobs),
        collects=spec.collects,
        guards=sorted(step.guards),
        after=sorted(step.after),
        again_after=sorted(step.again_after),
        keys={key: sorted(guards) for key, guards in step.keys.items()},
        ways=sorted(map(list, step.ways)) if any(step.ways) else [],
        despite=sorted(step.despite),
    )


def _unfit_schedules(found: Declarations, problems: dict[str, list[str]]) -> Iterator[Diagnostic]:
    for job in found.jobs:
        for problem in problems.get(job.spec.name, ()):
            site = job.site_of("schedule", "")
            yield Diagnostic(site, "scheduled-payload", problem, "correct the schedule's payload=")


def _stale_wiring(planned: Plan) -> Iterator[Diagnostic]:
    help = "run `forj generate`, and commit what it writes"
    old_texts = {change.path: change.old for change in planned.changes}
    for app, found in planned.apps:
        manifest = old_texts.get(app.output_folder / "manifest.py")
        for job in found.jobs:
            if manifest and f"name={literal(job.spec.name)}" not in manifest:
                message = f'the job "{job.spec.name}" is not wired, so no worker would run it'
                yield Diagnostic(job.site, "stale-wiring", message, help)
    first, *others = (change.shown_path for change in planned.changes)
    notes = [f"and so are {', '.join(others)}"] if others else []
    message = "this generated file is missing or out of date"
    yield Diagnostic(Site(first), "stale-wiring", message, help, notes)
