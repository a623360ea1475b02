"""`bin/app`: the commands of one application."""

import gc
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import typer

from forj.cli import (
    about,
    dispatch,
    failures,
    jobs,
    messages,
    migrations,
    probes,
    query,
    queues,
    workers,
)
from forj.cli.dashboard import dashboard
from forj.cli.invocation import Invocation
from forj.cli.output import help_of, is_about_completion, new_cli, run_cli
from forj.core.manifest import App

if TYPE_CHECKING:
    from forj.worker.registry import Registry

_YOUNG_OBJECTS = 10_000  # at Python's 700, an eighth of each start goes on collections

COMMANDS: dict[str, Callable[..., None]] = {
    "run": workers.run,
    "worker": workers.worker,
    "about": about.about,
    "queue:list": queues.list_queues,
    "queue:failed": failures.failed,
    "queue:retry": failures.retry,
    "queue:forget": failures.forget,
    "queue:flush": failures.flush,
    "queue:purge": queues.purge,
    "probe": probes.probe,
    "health": probes.health,
    "query": query.query,
    "dashboard": dashboard,
    "queue:work": workers.work,
    "queue:pause": queues.pause,
    "queue:resume": queues.resume,
    "queue:verify": queues.verify,
    "queue:prune": queues.prune,
    "queue:migrate": migrations.migrate,
    "queue:recover": migrations.recover,
    "queue:schema": queues.schema,
    "job:dispatch": dispatch.dispatch,
    "job:show": jobs.show_job,
    "job:cancel": jobs.cancel,
    "schedule:list": queues.schedules,
    **{f"message:{command.__name__}": command for command in messages.COMMANDS},
}


def main(app: App, import_registry: Callable[[], "Registry[Any]"]) -> None:
    gc.set_threshold(_YOUNG_OBJECTS)  # before the application is imported, which may set its own
    cli = new_cli(f"The jobs of {app.name}. With no command, this is `run`.")
    cli.callback(invoke_without_command=True)(_run_by_default)
    for name, command in COMMANDS.items():
        cli.command(name, help=help_of(command, app.command))(command)
    cli.command("job:schemas", hidden=True)(jobs.write_schemas)
    # A shell knows a command by its last word alone.
    program = app.script if is_about_completion(app.script) else app.command
    try:
        run_cli(cli, program, Invocation(app, import_registry))
    finally:
        if f"{app.wiring}.registry" not in sys.modules:
            gc.freeze()  # the exit has no finaliser of the application's to find


def _run_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        workers.run(context)
