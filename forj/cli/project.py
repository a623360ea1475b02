"""The `forj` command: works on a project's source, and passes other commands to its app."""

import gc
import os
import sys
from typing import Annotated

import typer

from forj.cli import authoring, checks
from forj.cli.output import help_of, is_completing, new_cli, run_cli, show, tell
from forj.cli.selection import PASSES_FLAGS_ON, AppOption, selected_project
from forj.codegen.diagnostics import BuildFailed
from forj.codegen.emit.writing import write_changes
from forj.codegen.generate import pending_changes
from forj.codegen.launch import app_command, app_environment

cli = new_cli("Typed background jobs, wired at build time.")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        show(f"forj {version('forj-jobs')}")
        raise typer.Exit


@cli.callback(no_args_is_help=True)
def _global_options(
    app: AppOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Declares the options that come before the command. `selected_name` reads `--app`."""


cli.command()(authoring.init)
cli.command("make:job")(authoring.make_job)
cli.command("make:queue")(authoring.make_queue)
cli.command(context_settings=PASSES_FLAGS_ON)(authoring.dev)


@cli.command()
def generate(
    context: typer.Context,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; print a diff and exit 1 on drift.")
    ] = False,
    app: AppOption = None,
) -> None:
    """Write the wiring package and bin/app from the declarations."""
    # Collecting garbage among syntax trees is slow, and the process is about to end anyway.
    gc.disable()
    changes = pending_changes(selected_project(context, app), save_cache=not check)
    gc.freeze()  # which also keeps them out of the collection at exit
    if not changes:
        show("The wiring is up to date.")
    elif check:
        for change in changes:
            show(change.diff())
        tell("error: the wiring is out of date; run `forj generate`")
        raise typer.Exit(1)
    else:
        write_changes(changes)
        show("\n".join(f"wrote {change.shown_path}" for change in changes))


cli.command()(checks.check)
cli.command()(checks.lock)


def _pass_to_app(context: typer.Context, app: AppOption = None) -> None:
    project = selected_project(context, app)
    command = app_command(project, project.main_app, str(context.info_name), *context.args)
    os.execve(command[0], command, app_environment())


def _add_other_commands() -> None:
    from forj.cli import celery
    from forj.cli.commands import migrations
    from forj.cli.commands.catalog import COMMANDS

    cli.command("import:celery")(celery.import_celery)
    cli.command("migrate")(migrations.migrate_url)
    # `forj worker` runs `bin/app worker`, and so on. For shell completion the real command is
    # registered instead, since only it knows its flags.
    for name, command in COMMANDS.items():
        cli.command(
            name,
            help=help_of(command, "forj"),
            add_help_option=False,
            context_settings=PASSES_FLAGS_ON,
        )(command if is_completing("forj") else _pass_to_app)


# `generate` runs after every edit, and these take longer to load than it often takes to run.
if sys.argv[1:2] != ["generate"]:
    _add_other_commands()


def main() -> None:
    try:
        run_cli(cli, "forj")
    except BuildFailed as failure:
        tell(failure.report())
        sys.exit(failure.exit_status)
