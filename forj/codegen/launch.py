"""How the `forj` command starts other processes, above all an app's own `bin/app`."""

import os
import subprocess
import sys
from pathlib import Path

from forj.codegen.config.project import AppConfig, Project
from forj.core.errors import ConfigError


def app_command(project: Project, app: AppConfig, *arguments: str) -> list[str]:
    script = project.root / "bin" / app.script
    if not script.is_file():
        raise ConfigError(f"{script} does not exist; run `forj generate`")
    return ["/bin/sh", str(script), *arguments]


def app_environment() -> dict[str, str]:
    """Puts this Python first on PATH, for a script that finds no virtual environment."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    return {**os.environ, "PATH": path}


def run_captured(
    command: list[str], project: Project, environment: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    """Run a command in the project's root, with no input, and keep its output."""
    return subprocess.run(
        command,
        cwd=project.root,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
