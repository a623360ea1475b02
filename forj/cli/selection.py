"""Which project, and which of its apps, a `forj` command is about."""

from pathlib import Path
from typing import Annotated

import typer

from forj.codegen.config.project import Project
from forj.codegen.config.reader import load_project
from forj.core.errors import ConfigError

AppOption = Annotated[
    str | None, typer.Option("--app", metavar="NAME", help="One app, in a project with several.")
]

# For a command that hands its flags to bin/app. It has no -h, which would match in `-qhigh`.
PASSES_FLAGS_ON = {
    "allow_extra_args": True,
    "ignore_unknown_options": True,
    "help_option_names": ["--help"],
}


def selected_name(context: typer.Context, app: str | None) -> str | None:
    """What `--app` says, before or after the command."""
    before: str | None = context.find_root().params["app"]
    if None not in (before, app) and before != app:
        raise ConfigError(f'--app is both "{before}" and "{app}"; give it once')
    return before if app is None else app


def selected_project(context: typer.Context, app: str | None) -> Project:
    """The project around this directory, narrowed by `--app`."""
    return load_project(Path.cwd()).select(selected_name(context, app))
