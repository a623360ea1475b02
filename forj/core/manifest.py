"""What `forj generate` knows of an application, as plain data.

Generated manifests call these constructors, so fields are only ever added, with defaults.
"""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from forj.core.backoff import Backoff
from forj.core.errors import ConfigError
from forj.core.limits import LimitSpec, Unique
from forj.core.schedules import Schedule
from forj.core.text import shorten, suggest

WIRING_VERSION = 1
DEFAULT_TIMEOUT = 60.0


@dataclass(frozen=True, kw_only=True)
class QueueSpec:
    """A logical queue. Durations are seconds."""

    name: str
    workers: int = 10
    retention: float = 86_400.0
    retention_count: int = 100_000
    failed_retention: float | None = None


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """A job's policy. A `timeout` of None leaves it to the worker, and 0 means none."""

    name: str
    handler: str
    queue: str = "default"
    retries: int = 0
    backoff: Backoff = field(default_factory=lambda: Backoff(1))
    timeout: float | None = None
    priority: int = 50
    aliases: tuple[str, ...] = ()
    unique: Unique | None = None
    limits: tuple[LimitSpec, ...] = ()
    schedule: Schedule | None = None

    @property
    def attribute(self) -> str:
        return attribute_of(self.name)

    @property
    def view(self) -> str:
        """SQL reads a name that is not quoted as lower case."""
        return self.attribute.lower()


@dataclass(frozen=True, kw_only=True, eq=False)
class App:
    wiring_version: int
    name: str
    wiring: str  # the generated package
    root: Path | None  # where pyproject.toml is, when the app runs from its source tree
    script: str = "app"  # its entry in bin/
    variable_prefix: str = ""
    django: str | None = None  # a Django project's settings module
    has_outbox: bool = False  # whether a provider leads workers to SQLAlchemy's outbox
    queues: tuple[QueueSpec, ...]
    jobs: tuple[JobSpec, ...]

    def __post_init__(self) -> None:
        if self.wiring_version > WIRING_VERSION:
            raise ConfigError(
                f"{self.wiring} is wiring version {self.wiring_version}, and this forj knows "
                f"version {WIRING_VERSION}; upgrade forj-jobs, or run `forj generate`"
            )

    @property
    def command(self) -> str:
        """What an operator types to reach this app, in the project's root."""
        return f"./bin/{self.script}" if self.root else f"python -m {self.wiring}"

    @cached_property
    def jobs_by_name(self) -> dict[str, JobSpec]:
        """Every job, under its name and its aliases."""
        return {name: job for job in self.jobs for name in (job.name, *job.aliases)}

    def job(self, name: str) -> JobSpec:
        if name not in self.jobs_by_name:
            hint = suggest(name, self.jobs_by_name)
            raise ConfigError(f'unknown job "{shorten(name, 300)}"; {hint}')
        return self.jobs_by_name[name]


def attribute_of(job_name: str) -> str:
    return job_name.translate(str.maketrans(":.-", "___"))


def project_root(file: str, *, depth: int) -> Path | None:
    """The folder `depth` levels above a generated file, unless that file was installed."""
    parents = Path(file).resolve().parents
    if depth >= len(parents) or {"site-packages", "dist-packages"} & {
        folder.name for folder in parents[: depth + 1]
    }:
        return None
    return parents[depth] if (parents[depth] / "pyproject.toml").is_file() else None
