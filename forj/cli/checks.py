"""The commands that guard a deploy."""

from pathlib import Path
from typing import Annotated

import typer

from forj.cli.output import show, tell
from forj.cli.selection import AppOption, selected_name
from forj.codegen.project import Project, load_project


def check(context: typer.Context, app: AppOption = None) -> None:
    """For CI: the wiring is current, payloads fit JSON, forj.lock holds, and mypy passes."""
    from forj.codegen.check import check

    findings = check(_whole_project(context, app))
    for finding in filter(None, [*map(str, findings.diagnostics), findings.mypy_errors]):
        tell(finding)
    if findings.diagnostics or findings.mypy_errors:
        raise typer.Exit(1)
    show("The wiring, the payload types, forj.lock and mypy are all in order.")


def lock(
    context: typer.Context,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="JOB", help="Allow a breaking change to this job, queue or app."),
    ] = None,
    app: AppOption = None,
) -> None:
    """Record what stored jobs look like, in forj.lock."""
    update_lock(_whole_project(context, app), *accept or ())


def update_lock(project: Project, *accepted: str) -> None:
    from forj.codegen.check import update_lock

    show("wrote forj.lock" if update_lock(project, accepted) else "forj.lock is up to date.")


def _whole_project(context: typer.Context, app: str | None) -> Project:
    project = load_project(Path.cwd())
    if project.select(selected_name(context, app)).apps != project.apps:
        tell("note: this covers every app, since they share forj.lock")
    return project
