"""The peers' pinned packages, each peer in a virtual environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "forj/peers")

_REDIS, _UVLOOP = "redis==8.2.1 hiredis==3.5.0", "uvloop==0.24.0"
PACKAGES = {
    "dramatiq": f"dramatiq==2.2.1 {_REDIS}",
    "taskiq": f"taskiq==0.13.0 taskiq-redis==1.2.4 {_REDIS} {_UVLOOP}",
    "huey": f"huey==3.5.5 {_REDIS}",
    "chasquimq": f"chasquimq==1.3.0 {_UVLOOP}",
    "awa": f"awa-pg==0.6.9 {_UVLOOP}",
    "dbos": "dbos==3.9.0 psycopg[binary]==3.3.11 sqlalchemy==2.1.10",
    "pgqueuer": f"pgqueuer==1.6.0 asyncpg==0.32.0 {_UVLOOP}",
}


def python_of(library):
    """Installs a peer when it is first needed, and again when its pins or Python change."""
    if library == "forj":
        return sys.executable
    venv, packages = CACHE / library, PACKAGES[library].split()
    python, receipt = venv / "bin/python", venv / "installed"
    wanted = f"{sys.version} {packages}"
    if not (receipt.exists() and receipt.read_text() == wanted):
        print(f"Installing {library} in {venv}", file=sys.stderr)
        shutil.rmtree(venv, ignore_errors=True)
        if shutil.which("uv"):
            create = ["uv", "venv", "-q", "-p", sys.executable, venv]
            install = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", python]
        else:
            create = [sys.executable, "-m", "venv", venv]
            install = [python, "-m", "pip", "install", "-q"]
        subprocess.run(create, check=True)
        subprocess.run([*install, *packages], check=True)
        receipt.write_text(wanted)
    return python
