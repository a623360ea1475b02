"""What the lock file would say now. Schemas need the real types, so the app is imported, apart."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forj.codegen.diagnostics import Diagnostic, Site
from forj.codegen.generate import Plan
from forj.codegen.launch import app_command, app_environment
from forj.codegen.lock.file import Lock, LockedApp, LockedJob
from forj.codegen.model import Declarations
from forj.codegen.project import AppConfig, Project

_TRACEBACK_LINES = 12


@dataclass
class Snapshot:
    lock: Lock = field(default_factory=dict)
    sites: dict[tuple[str, str], Site] = field(default_factory=dict)
    problems: list[Diagnostic] = field(default_factory=list)  # with any, `lock` is incomplete
    without_outbox: list[AppConfig] = field(default_factory=list)  # of the Django apps
    python: str = sys.executable  # the one that runs the app


def take_snapshot(project: Project, plan: Plan) -> Snapshot:
    """The wiring must be up to date."""
    snapshot = Snapshot()
    for app, found in plan.apps:
        try:
            answer = _ask(project, app)
        except Diagnostic as diagnostic:
            snapshot.problems.append(diagnostic)
        else:
            snapshot.python = answer["python"]
            _add(snapshot, app, found, answer["jobs"])
            if answer.get("lacks_outbox"):
                snapshot.without_outbox.append(app)
    return snapshot


def _ask(project: Project, app: AppConfig) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder) / "schemas.json"
        done = subprocess.run(
            app_command(project, app, "job:schemas", str(answer)),
            cwd=project.root,
            env=app_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if answer.exists():
            return json.loads(answer.read_text())
    raise Diagnostic(
        Site(project.shown(app.output_folder / "registry.py")),
        "import-failed",
        f"cannot import the handlers of {app.name}",
        notes=done.stderr.splitlines()[-_TRACEBACK_LINES:],
        help="a worker would fail the same way; this command needs the environment that it has",
    )


def _add(snapshot: Snapshot, app: AppConfig, found: Declarations, schemas: Any) -> None:
    jobs = {}
    for job in found.jobs:
        spec = job.spec
        snapshot.sites[app.name, spec.name] = job.site
        for problem in schemas[spec.name].values():
            if isinstance(problem, str):
                help = "use a pydantic model, a dataclass or plain data; pass an id for the rest"
                snapshot.problems.append(Diagnostic(job.site, "not-json", problem, help=help))
        jobs[spec.name] = LockedJob(spec.queue, sorted(spec.aliases), **schemas[spec.name])
    snapshot.lock[app.script] = LockedApp(app.name, [queue.name for queue in app.queues], jobs)
