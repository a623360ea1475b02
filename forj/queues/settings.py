"""Reads an app's settings: from the environment, then `.env`, then the generated defaults."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from forj.core.bounds import MAX_WORKERS, check_count, check_key
from forj.core.durations import to_seconds
from forj.core.errors import ConfigError, InvalidOption
from forj.core.files import STATE_FOLDER
from forj.core.manifest import App, QueueSpec
from forj.core.sizes import parse_size
from forj.core.text import nearest, suggest
from forj.drivers.protocol.rules import MESSAGES
from forj.drivers.urls import StoreUrl, mask, parse_url, sqlite_url
from forj.queues.dotenv import Unset, read_dotenv
from forj.queues.variables import Variable, VariableReader, variable_names

T = TypeVar("T")

_UNEXPANDED = re.compile(r"\$[{(]?([A-Z][A-Z0-9_]+)\b")
_SHORTEST_LEASE = 0.1
_LARGEST_PAYLOAD = 256 * 2**20


@dataclass(frozen=True)
class QueueSettings:
    """Where one logical queue lives, and how many of its jobs a worker runs at once."""

    spec: QueueSpec
    url: StoreUrl
    physical_name: str
    workers: int

    @property
    def name(self) -> str:
        return self.spec.name


@dataclass(frozen=True)
class Settings:
    """All of an app's settings. Durations are seconds."""

    app: App  # with a value in place of each `forj.Env`
    variables: tuple[Variable, ...]  # those values
    queues: Mapping[str, QueueSettings]
    url: StoreUrl | None  # QUEUE_URL: for messages, and for each queue with no URL of its own
    max_payload_bytes: int
    lease: float
    queue_shutdown_timeout: float
    app_shutdown_timeout: float
    warnings: tuple[str, ...]

    def queue(self, name: str) -> QueueSettings:
        if name not in self.queues:
            raise ConfigError(f'unknown queue "{name}"; {suggest(name, self.queues)}')
        return self.queues[name]


def load_settings(app: App, environment: Mapping[str, str] | None = None) -> Settings:
    """Read every setting, and report all that are wrong in one `ConfigError`."""
    variables = _Variables(app, os.environ if environment is None else environment)
    queues = [_load_queue(app, spec, variables) for spec in app.queues]
    reader = VariableReader(variables.look_up)
    settings = Settings(
        app=reader.resolved(app),
        variables=tuple(reader.variables),
        queues={queue.name: queue for queue in queues if queue},
        url=_read_url(app, ["QUEUE_URL"], variables),
        max_payload_bytes=variables.read(["QUEUE_MAX_PAYLOAD_BYTES"], _read_size, 2**20),
        lease=variables.read(["QUEUE_LEASE"], _read_lease, 30.0),
        queue_shutdown_timeout=variables.read(["QUEUE_SHUTDOWN_TIMEOUT"], to_seconds, 10.0),
        app_shutdown_timeout=variables.read(["APP_SHUTDOWN_TIMEOUT"], to_seconds, 30.0),
        warnings=tuple(variables.unknown_names()),  # last, once every known name has been read
    )
    problems = list(dict.fromkeys(variables.problems + reader.problems)) or list(_clashes(settings))
    if problems:
        raise ConfigError("\n".join(problems))
    return settings


class _Variables:
    """Looks settings up by name, and collects the problems instead of raising the first."""

    def __init__(self, app: App, environment: Mapping[str, str]) -> None:
        self.problems: list[str] = []
        self._prefix = app.variable_prefix
        self._known: set[str] = set()
        self._sources: list[tuple[str, Mapping[str, str | Unset]]] = [("", environment)]
        if app.root is not None:
            ours = (f"{self._prefix}QUEUE_", f"{self._prefix}APP_SHUTDOWN_TIMEOUT")
            declared = variable_names(app)

            def is_ours(line: str) -> bool:
                return line.startswith(ours) or re.split(r"\W", line)[0] in declared

            dotenv = read_dotenv(app.root / ".env", environment, is_ours)
            self._sources.append((" in .env", dotenv))

    def read(self, names: list[str], parse: Callable[[str, str], T], default: T) -> T:
        """Parse the first of these variables that has a value. An empty value counts as none.

        All the names are tried in the environment before any is tried in `.env`.
        """
        names = [self._prefix + name for name in names]
        self._known.update(names)
        for where, source in self._sources:
            for name in names:
                try:
                    if text := _expanded(source.get(name, ""), name + where):
                        return parse(text, name + where)
                except InvalidOption as error:
                    self.problems.append(str(error))
                    return default
        return default

    def look_up(self, name: str) -> tuple[str, str] | None:
        """The text of a `forj.Env`, whose name has no prefix, and where that was found."""
        self._known.add(name)
        for where, source in self._sources:
            if text := _expanded(source.get(name, ""), name + where):
                return text, ".env" if where else "environment"
        return None

    def unknown_names(self) -> Iterator[str]:
        """A warning for each `QUEUE_` variable that nothing has read, which is probably a typo."""
        for where, source in self._sources:
            for name in sorted(source):
                if name.startswith(f"{self._prefix}QUEUE_") and name not in self._known:
                    match = nearest(name, self._known)
                    hint = f"; did you mean {match}?" if match else ""
                    yield f"{name}{where} names no queue or setting, and is ignored{hint}"


def _expanded(value: str | Unset, what: str) -> str:
    """Refuse a value with a variable missing from it, which would quietly name another store."""
    if isinstance(value, Unset):
        raise InvalidOption(value.problem(what))
    if match := _UNEXPANDED.search(mask(value)):
        raise InvalidOption(
            f"{what} holds the variable {match[1]}, which nothing has expanded; "
            f"give its value, or write ${{{match[1]}}} in .env"
        )
    return value.strip()


def _load_queue(app: App, spec: QueueSpec, variables: _Variables) -> QueueSettings | None:
    own = f"QUEUE_{spec.name.upper()}"
    workers = variables.read([f"{own}_WORKERS", "QUEUE_WORKERS"], _read_workers, spec.workers)
    physical_name = variables.read([f"{own}_NAME"], _read_name, f"{app.name}.{spec.name}")
    problems_before = len(variables.problems)
    url = _read_url(app, [f"{own}_URL", "QUEUE_URL"], variables)
    if url is None and len(variables.problems) == problems_before:
        variables.problems.append(
            f"{app.variable_prefix}QUEUE_URL is required, because {app.name} does not run from a "
            "project with a pyproject.toml; set it to redis://host:6379/0 or sqlite:////path/jobs.db"
        )
    return None if url is None else QueueSettings(spec, url, physical_name, workers)


def _read_url(app: App, names: list[str], variables: _Variables) -> StoreUrl | None:
    return variables.read(
        names,
        lambda text, what: parse_url(text, what, app.root or Path.cwd()),
        sqlite_url(app.root / STATE_FOLDER / "jobs.db") if app.root else None,
    )


def _read_name(text: str, what: str) -> str:
    if text.startswith(MESSAGES):
        raise InvalidOption(f'{what} must not begin with "{MESSAGES}", which is for messages')
    return check_key(text, what)


def _clashes(settings: Settings) -> Iterator[str]:
    """Two logical queues must not be the same physical queue."""
    owners: dict[tuple[StoreUrl, str], str] = {}
    for queue in settings.queues.values():
        owner = owners.setdefault((queue.url, queue.physical_name), queue.name)
        if owner != queue.name:
            variable = f"{settings.app.variable_prefix}QUEUE_{queue.name.upper()}_NAME"
            yield (
                f'the queues "{owner}" and "{queue.name}" are both "{queue.physical_name}" at '
                f"{queue.url}; give {variable} a name of its own"
            )


def _read_workers(text: str, what: str) -> int:
    value = int(text) if re.fullmatch("[0-9]{1,9}", text) else text
    return check_count(value, what, 1, MAX_WORKERS)


def _read_lease(text: str, what: str) -> float:
    lease = to_seconds(text, what)
    if lease < _SHORTEST_LEASE:
        raise InvalidOption(f"{what} must be at least 100ms, not {text!r}")
    return lease


def _read_size(text: str, what: str) -> int:
    size = parse_size(text)
    if not 1 <= size <= _LARGEST_PAYLOAD:
        raise InvalidOption(
            f'{what} must be a size from 1 byte to 256MiB, such as 65536 or "4MiB", not {text!r}'
        )
    return size
