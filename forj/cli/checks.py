"""`forj check` and `forj lock`, the commands that guard a deploy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from forj.cli.output import show, tell
from forj.cli.selection import AppOption, selected_name
from forj.codegen.config.project import Project
from forj.codegen.config.reader import load_project


def check(
    context: typer.Context,
    no_mypy: Annotated[bool, typer.Option("--no-mypy", help="Do not run mypy.")] = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="COMMIT", help="Say what needs workers first, since this commit."),
    ] = None,
    app: AppOption = None,
) -> None:
    """For CI: the wiring is current, payloads fit JSON, forj.lock holds, and jobs type-check."""
    from forj.codegen.check import check
    from forj.codegen.lock.rollout import Note

    has_failed = False
    for problem in check(_whole_project(context, app), with_mypy=not no_mypy, since=since):
        tell(str(problem))
        has_failed |= not isinstance(problem, Note)
    if has_failed:
        raise typer.Exit(1)
    checked = (
        "the payload types and forj.lock" if no_mypy else "the payload types, forj.lock and mypy"
    )
    show(f"The wiring, {checked} are all in order.")


def lock(
    context: typer.Context,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="JOB", help="Allow a breaking change to this job, queue or app."),
    ] = None,
    app: AppOption = None,
) -> None:
    """Record what stored jobs look like, in forj.lock."""
    update_lock(_whole_project(context, app), accept or ())


def update_lock(project: Project, accepted: Sequence[str] = ()) -> None:
    from forj.codegen.lock.update import update_lock

    has_changed, wiring, notes = update_lock(project, accepted)
    for note in notes:
        tell(str(note))
    show("wrote forj.lock" if has_changed else "forj.lock is up to date.")
    for path in wiring:
        tell(f"note: also wrote {path}, which holds each payload's revision; commit both")


def _whole_project(context: typer.Context, app: str | None) -> Project:
    project = load_project(Path.cwd())
    if project.select(selected_name(context, app)).apps != project.apps:
        tell("note: this covers every app, since they share forj.lock")
    return project
