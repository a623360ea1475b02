"""A systemd unit for each queue. It names variables, and never holds their values."""

import os
import pwd
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forj.core.errors import ConfigError
from forj.core.manifest import App
from forj.core.text import printable
from forj.ops.about import describe_app
from forj.queues.settings import Settings

_UNIT = """\
# {file}
[Unit]
Description={app} worker for the queue {queue}
Wants=network-online.target
After=network-online.target
# Go on restarting, however long the store or a database stays away.
StartLimitIntervalSec=0

[Service]
Type=exec
{user}
WorkingDirectory={folder}
{environment}
ExecStart={command} worker --queue {queue}
SyslogIdentifier={app}-{queue}
Restart=always
RestartSec=2
# Status 2 is a wrong setting or stale wiring, which a restart cannot mend.
RestartPreventExitStatus=2
# Only the main process gets SIGTERM, so what handlers have started lives through the drain.
KillMode=mixed
# With --processes, the supervisor replaces a process that ran out of memory.
OOMPolicy=continue
# Longer than the drain and the teardown together; raise it when you raise them.
TimeoutStopSec={stop_timeout}

[Install]
WantedBy=multi-user.target
"""


def systemd_units(settings: Settings, queues: Sequence[str] = ()) -> list[dict[str, str]]:
    app = settings.app
    shared = {
        "app": app.name,
        "user": _user(app),
        "folder": _folder(settings),
        "environment": "\n".join(_environment(app)),
        "command": _command(app),
        "stop_timeout": describe_app(settings)["shutdown"]["supervisor_stop_s"],
    }
    units = []
    for queue in map(settings.queue, dict.fromkeys(queues or settings.queues)):
        file = f"{app.name}-{queue.name}.service"
        text = _UNIT.format(file=file, queue=queue.name, **shared)
        units.append({"queue": queue.name, "file": file, "text": text})
    return units


def _user(app: App) -> str:
    """The unit's `User=` line: the current user; or, for root, the owner of the code."""
    uid = os.geteuid() or (app.root or Path(sys.prefix)).stat().st_uid
    if uid:
        with suppress(KeyError):
            return f"User={pwd.getpwuid(uid).pw_name}"
        return f"User={uid}"
    return f"# This runs as root until you name an account.\n#User={app.name}"


def _folder(settings: Settings) -> str:
    folder = settings.app.root
    if folder is None:  # then a relative SQLite path starts at the working directory
        paths = [q.url.path for q in settings.queues.values() if q.url.driver == "sqlite"]
        folder = Path.cwd() if any(p.is_relative_to(Path.cwd()) for p in paths) else Path("/")
    # This setting takes no quotes, and a line's last space or backslash would be lost.
    return re.sub(r"(?<=[\s\\])$", "/", _literal(str(folder)))


def _environment(app: App) -> list[str]:
    lines = ["Environment=PYTHONUNBUFFERED=1"]
    if app.root:
        lines.append(f"Environment={_quoted(f'FORJ_PYTHON={sys.executable}')}")
    ours = re.compile(rf"{app.variable_prefix}(QUEUE_\w+|APP_SHUTDOWN_TIMEOUT)", re.ASCII)
    file = f"/etc/{app.name}/environment"
    names = sorted(name for name, text in os.environ.items() if ours.fullmatch(name) and text)
    if names:
        # Required, or the worker would quietly serve another store than this shell does.
        advice = f"# Secrets go in this file, which must also set: {', '.join(names)}"
        return [*lines, advice, f"EnvironmentFile={file}"]
    advice = "# Settings and secrets go in this file, if they are not in the project's .env."
    return [*lines, advice, f"EnvironmentFile=-{file}"]


def _command(app: App) -> str:
    program = str(app.root / "bin" / app.script) if app.root else sys.executable
    command = _quoted(program.replace("$", "$$")) + ("" if app.root else f" -P -m {app.wiring}")
    # systemd takes these characters in an argument, but not in the program's own path.
    is_awkward = re.search(r"""[$"'\\]""", program)
    return f"""/bin/sh -c 'exec "$$@"' sh {command}""" if is_awkward else command


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w/.=+-]+", word):
        return word
    return '"' + re.sub(r'["\\]', r"\\\g<0>", _literal(word)) + '"'


def _literal(text: str) -> str:
    if printable(text) != text:
        raise ConfigError(f"a systemd unit cannot hold {text!r}; move it to a plainer path")
    return text.replace("%", "%%")
