"""Optional dependencies: checks for them, and the command that would install them here."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from forj.core.errors import ConfigError

# As in pyproject.toml. Advice names these and never forj-jobs, which is on no index.
REQUIREMENTS = {
    "dashboard": ["starlette>=0.40", "uvicorn>=0.30"],
    "metrics": ["prometheus-client>=0.20"],
    "postgres": ["psycopg[binary]>=3.2"],
    "sql": ["datafusion>=55"],
    "tools": ["libcst>=1.8.4", "mypy>=1.15"],
}


def require_extra(extra: str, module: str, feature: str) -> None:
    """Raise a `ConfigError` that says what to install, unless `module` can be imported."""
    if find_spec(module) is None:
        raise ConfigError(f"{feature} needs forj's {extra} extra; run: {install_command(extra)}")


def install_command(extra: str) -> str:
    """The shell command that adds an extra's libraries to this environment."""
    return shlex.join([*_installer(), *REQUIREMENTS[extra]])


def _installer() -> list[str]:
    """The tool that installed forj. One with a lock file would remove what another tool adds."""
    from importlib.metadata import PackageNotFoundError, distribution

    try:
        tool = (distribution("forj-jobs").read_text("INSTALLER") or "").lower()
    except PackageNotFoundError:
        tool = ""
    if tool.startswith("uv"):
        if (Path(sys.prefix).parent / "uv.lock").is_file():
            return ["uv", "add"]
        return ["uv", "pip", "install", "--python", sys.executable]
    for manager in ("poetry", "pdm"):
        if tool.startswith(manager):
            return [manager, "add"]
    if find_spec("pip") is None:
        return ["pip", "--python", sys.executable, "install"]
    return [sys.executable, "-m", "pip", "install"]
