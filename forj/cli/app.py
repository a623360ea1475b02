"""`bin/app`: the commands of one application."""

import gc
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from forj.cli.commands import workers
from forj.cli.invocation import AppContext, Invocation
from forj.cli.output import help_of, is_about_completion, new_cli, run_cli
from forj.cli.unknowns import admitting_doubt
from forj.core.manifest import App

if TYPE_CHECKING:
    from forj.worker.wiring.registry import Registry

# At Python's default of 700, an eighth of the start-up time goes on garbage collection.
_GC_THRESHOLD = 10_000

_WORKERS = {"run": workers.run, "worker": workers.worker, "queue:work": workers.work}


def main(app: App, import_registry: Callable[[], "Registry[Any]"]) -> None:
    """Run the command in `sys.argv`, and exit. The generated `worker.py` calls this.

    `import_registry` imports the handlers, and is called only by commands that need them.
    """
    gc.set_threshold(_GC_THRESHOLD)  # before the application is imported, which may set its own
    cli = new_cli(f"The jobs of {app.name}. With no command, this is `run`.")
    cli.callback(invoke_without_command=True)(_run_by_default)
    commands = _WORKERS
    if len(sys.argv) < 2 or sys.argv[1] not in _WORKERS:  # a worker would keep them all in memory
        from forj.cli.commands import catalog, jobs

        commands = catalog.COMMANDS
        cli.command("job:schemas", hidden=True)(jobs.write_schemas)
    for name, command in commands.items():
        cli.command(name, help=help_of(command, app.command))(admitting_doubt(name, command))
    # A shell registers completion under the script's bare name: `app`, not `./bin/app`.
    program = app.script if is_about_completion(app.script) else app.command
    try:
        run_cli(cli, program, Invocation(app, import_registry))
    finally:
        # Skip the collection at exit, unless the app was imported: it may have finalisers.
        if f"{app.wiring}.registry" not in sys.modules:
            gc.freeze()


def _run_by_default(context: AppContext) -> None:
    if context.invoked_subcommand is None:
        workers.run(context)
