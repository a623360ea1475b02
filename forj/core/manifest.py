"""What `forj generate` knows of an application, as plain data.

Generated manifests call these constructors, so fields are only ever added, with defaults.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path

from forj.core.backoff import Backoff
from forj.core.controls import LimitSpec
from forj.core.controls.debounce import Debounce
from forj.core.controls.unique import Unique
from forj.core.errors import ConfigError
from forj.core.hooks import DispatchHook
from forj.core.schedules import Schedule
from forj.core.text import shorten, suggest

WIRING_VERSION = 1
DEFAULT_TIMEOUT = 60.0
ANY_KEY = "..."  # in place of a step's key, if that is computed


@dataclass(frozen=True, kw_only=True)
class QueueSpec:
    """A logical queue. Durations are seconds."""

    name: str
    workers: int = 10
    retention: float = 86_400.0
    retention_count: int = 100_000
    failed_retention: float | None = None
    fair: bool = True  # whether tenants take turns


@dataclass(frozen=True)
class StepSpec:
    """A call that a workflow makes of its flow. `kind` is the method's name."""

    kind: str
    name: str
    _: KW_ONLY
    key: str | None = None
    aliases: tuple[str, ...] = ()  # its job's, if it is known by its job's name
    jobs: tuple[str, ...] = ()  # that it may dispatch; none if the source does not show them
    collects: bool | None = False  # its `return_exceptions`; None if that is computed
    follows: str | None = None  # the label of the latest step that always comes before it

    def __str__(self) -> str:
        jobs = f" ({', '.join(self.jobs)})" if self.jobs not in ((), (self.name,)) else ""
        return f"{self.kind} {self.label}{jobs}"

    @property
    def label(self) -> str:
        """What tells it from the workflow's other steps."""
        return self.name if self.key is None else f"{self.name}[{self.key}]"


@dataclass(frozen=True, kw_only=True)
class WorkflowSpec:
    """What the generator has read of a job whose handler takes a flow."""

    signals: tuple[str, ...] = ()
    additions: tuple[str, ...] = ()  # the names that it gives, or once gave, to `flow.added`
    steps: tuple[StepSpec, ...] = ()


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
    debounce: Debounce | None = None
    expires: float | None = None
    limits: tuple[LimitSpec, ...] = ()
    schedule: Schedule | tuple[Schedule, ...] | None = None
    workflow: WorkflowSpec | None = None
    revision: int = 0  # of its payload. `forj lock` raises it when old workers could not keep up.

    @property
    def schedules(self) -> tuple[Schedule, ...]:
        """Its declared schedules, however many there are."""
        if isinstance(self.schedule, tuple):
            return self.schedule
        return (self.schedule,) if self.schedule else ()

    @property
    def attribute(self) -> str:
        """Its name on the generated client: "emails_welcome" for "emails:welcome"."""
        return attribute_of(self.name)

    @property
    def view(self) -> str:
        """The name of its SQL view. It is lower case, as SQL reads a name that has no quotes."""
        return self.attribute.lower()


@dataclass(frozen=True, kw_only=True, eq=False)
class App:
    """An application: its queues and jobs, and where it lives. It imports no handler."""

    wiring_version: int
    name: str
    wiring: str  # the generated package
    root: Path | None  # where pyproject.toml is, when the app runs from its source tree
    script: str = "app"  # its entry in bin/
    variable_prefix: str = ""
    django: str | None = None  # a Django project's settings module
    has_outbox: bool = False  # whether a provider leads workers to SQLAlchemy's outbox
    # Imports the `@forj.on_dispatch` functions.
    import_dispatch_hooks: Callable[[], tuple[DispatchHook, ...]] = tuple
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
    is_installed = any(p.name in ("site-packages", "dist-packages") for p in parents[: depth + 1])
    if is_installed or depth >= len(parents):
        return None
    return parents[depth] if (parents[depth] / "pyproject.toml").is_file() else None
