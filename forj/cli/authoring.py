"""`forj init`, `make:job`, `make:queue` and `dev`: the commands for writing an app."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from forj.cli.checks import update_lock
from forj.cli.output import show, tell
from forj.cli.selection import AppOption, selected_name, selected_project
from forj.codegen.config.project import Project
from forj.codegen.config.reader import find_root, load_project
from forj.codegen.diagnostics import BuildFailed, Diagnostic
from forj.codegen.scaffold.draft import drafting
from forj.core.bounds import MAX_WORKERS
from forj.core.errors import ForjError
from forj.core.manifest import QueueSpec


def init(
    context: typer.Context,
    packages: Annotated[
        list[str] | None,
        typer.Option(
            "--package", metavar="NAME", help="A package to scan; repeatable. [default: detected]"
        ),
    ] = None,
    app: Annotated[
        str | None,
        typer.Option("--app", metavar="NAME", help="The app's name. A new one adds another app."),
    ] = None,
) -> None:
    """Set forj up in this folder, empty or not."""
    from forj.codegen.scaffold.init import EXAMPLE_JOB, initialise

    done = initialise(Path.cwd(), selected_name(context, app), packages or ())
    config = done.project.main_app
    _show_written(done.written)
    if done.errors:
        _warn_of(done.errors, "add each queue with `forj make:queue NAME`, then run `forj init`")
        return
    is_locked = _write_first_lock(done.project.root)
    state = "is ready" if done.written else "was already set up"
    show(f"\nThe app {config.name} {state}, with its jobs in {', '.join(config.packages)}. Next:")
    _show_how_to_run(done.project, EXAMPLE_JOB if done.has_example else None)
    show(f"  forj make:job emails:welcome{_app_flag(done.project)}")
    if done.written and not is_locked:
        show("  forj lock")


def make_job(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as emails:welcome.")],
    queue: Annotated[str, typer.Option("-q", "--queue", metavar="NAME")] = "default",
    app: AppOption = None,
) -> None:
    """Add a handler in a new module, and regenerate."""
    from forj.codegen.scaffold.make import add_job

    project = selected_project(context, app)
    with drafting(project.root) as draft:
        add_job(draft, project, name, queue)
    _show_written(draft.written)
    show("\nTry it:")
    _show_how_to_run(project, name)
    show("Once it has the arguments that you need, run `forj lock`.")


def make_queue(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as emails.")],
    workers: Annotated[
        int, typer.Option(min=1, max=MAX_WORKERS, metavar="N", help="Jobs at once, per process.")
    ] = QueueSpec.workers,
    app: AppOption = None,
) -> None:
    """Add a queue to pyproject.toml, and regenerate."""
    from forj.codegen.scaffold.make import add_queue

    project = selected_project(context, app)
    with drafting(project.root) as draft:
        errors = add_queue(draft, project, name, workers)
    _show_written(draft.written)
    if errors:
        _warn_of(errors, "fix this, with `forj make:queue` or by hand, and run `forj generate`")
        return
    flag = _app_flag(project)
    show(f"\nNext:\n  forj make:job {name}:send --queue {name}{flag}\n  forj lock")


def dev(context: typer.Context, app: AppOption = None) -> None:
    """Run the app; regenerate and restart on every change.

    Further flags, such as -q NAME, go to `bin/app run`.
    """
    from forj.cli.dev.loop import DevLoop

    loop = DevLoop(find_root(Path.cwd()), selected_name(context, app), context.args)
    raise typer.Exit(loop.run())


def _write_first_lock(root: Path) -> bool:
    """Only warns on failure: locking imports the project, which may not be runnable yet."""
    from forj.codegen.source.lock_file import LOCK_FILE

    if (root / LOCK_FILE).exists():
        return False
    try:
        update_lock(load_project(root))
    except (BuildFailed, ForjError) as error:
        reasons = error.diagnostics if isinstance(error, BuildFailed) else [error]
        tell(f"warning: no {LOCK_FILE} was written; fix this, then run `forj lock`:")
        tell("\n".join(map(str, reasons)))
        return False
    return True


def _warn_of(errors: Sequence[Diagnostic], next_step: str) -> None:
    tell(f"warning: the wiring was not written; {next_step}:")
    tell("\n".join(map(str, errors)))


def _show_written(paths: list[str]) -> None:
    for path in paths:
        show(f"wrote {path}")


def _show_how_to_run(project: Project, scaffolded_job: str | None) -> None:
    from forj.codegen.scaffold.make import EXAMPLE_PAYLOAD

    script = os.path.relpath(project.root / "bin" / project.main_app.script)
    script = script if script.startswith("..") else f"./{script}"
    if scaffolded_job:
        show(f"  {script} job:dispatch {scaffolded_job} --payload '{EXAMPLE_PAYLOAD}'")
    else:
        show(f"  {script} about\n  {script} job:dispatch NAME --payload JSON")
    show(f"  {script} worker --burst")


def _app_flag(project: Project) -> str:
    app = project.main_app
    return f" --app {app.name}" if app.variable_prefix else ""
