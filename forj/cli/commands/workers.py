"""The commands that run workers."""

import logging
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, ParamSpec

import typer

from forj.cli.commands.options import Queues
from forj.cli.invocation import AppContext
from forj.cli.output import columns, tell
from forj.core.bounds import MAX_WORKERS
from forj.core.durations import to_seconds
from forj.core.errors import ConfigError, ForjError, InvalidOption, exit_status
from forj.core.extras import require_extra
from forj.core.sizes import parse_size
from forj.queues.manager import QueueManager, given_warnings
from forj.queues.reach import reach_notices
from forj.queues.settings import Settings, load_settings
from forj.worker.options import WorkerOptions

if TYPE_CHECKING:
    from forj.worker.wiring.registry import Registry

P = ParamSpec("P")

log = logging.getLogger("forj.worker")

_MAX_PROCESSES = 256
_LOOPBACK = "127.0.0.1"

LogLevel = StrEnum("LogLevel", "debug info warning error critical")
LogFormat = StrEnum("LogFormat", "text json")


def _logging_errors(command: Callable[P, None]) -> Callable[P, None]:
    """With `--log-format json`, log a fatal error as JSON, so that a log collector keeps it."""

    @wraps(command)
    def guarded(*args: P.args, **flags: P.kwargs) -> None:
        try:
            command(*args, **flags)
        except ForjError as error:
            if flags.get("log_format") != "json":
                raise
            log.critical("%s", error)
            raise typer.Exit(exit_status(error)) from None

    return guarded


def _worker_command(
    help: str, *, hosts_services: bool = False, shared_slots: int | None = None
) -> Callable[..., None]:
    """Build one of `run`, `worker` and `queue:work`, which take the same flags."""

    @_logging_errors
    def command(
        context: AppContext,
        queues: Queues = None,
        concurrency: Annotated[
            int | None,
            typer.Option(
                "-c",
                "--concurrency",
                min=1,
                max=MAX_WORKERS,
                metavar="N",
                help="Share N slots between the queues: in strict order where -q names them, "
                f"else by turns. [default: {shared_slots or 'each queue has its own'}]",
                show_default=False,
            ),
        ] = shared_slots,
        timeout: Annotated[
            str, typer.Option(metavar="DURATION", help="For jobs that set none; 0 means none.")
        ] = "60s",
        max_jobs: Annotated[
            int, typer.Option(min=0, metavar="N", help="Exit after N jobs; 0 means never.")
        ] = 0,
        max_memory: Annotated[
            str | None,
            typer.Option(metavar="SIZE", help="Finish the running jobs and exit above this size."),
        ] = None,
        burst: Annotated[
            bool, typer.Option("--burst", help="Exit once the queues have nothing left to do.")
        ] = False,
        processes: Annotated[
            int | None,
            typer.Option(
                min=1,
                max=_MAX_PROCESSES,
                metavar="N",
                help="Keep N processes running, each with its own slots, under a supervisor.",
            ),
        ] = None,
        log_level: Annotated[
            LogLevel | None, typer.Option(case_sensitive=False, help="[default: info]")
        ] = None,
        log_format: LogFormat = LogFormat.text,
        metrics_port: Annotated[
            int | None,
            typer.Option(
                min=1, max=65_535, metavar="PORT", help="Serve /metrics, /healthz and /readyz."
            ),
        ] = None,
        metrics_host: Annotated[
            str | None,
            typer.Option(
                metavar="ADDRESS", help=f"0.0.0.0 lets other hosts in. [default: {_LOOPBACK}]"
            ),
        ] = None,
    ) -> None:
        from forj.worker.errors import refuse_green_threads
        from forj.worker.process.link import Link
        from forj.worker.process.main import run_process
        from forj.worker.telemetry.console import Console

        is_json = log_format == "json"
        console = Console(as_json=is_json, shows_pid=bool(processes))
        link = Link.inherited()
        is_first = link is None or link.is_first  # under a supervisor, only one process warns
        invocation = context.obj
        settings = load_settings(invocation.app)  # to refuse a mistake before the slow imports
        names = [settings.queue(name).name for name in dict.fromkeys(queues or ())]
        options = WorkerOptions(
            queues=names,
            concurrency=concurrency,
            timeout=to_seconds(timeout, "--timeout"),
            max_jobs=max_jobs,
            max_memory=_memory_limit(max_memory),
            burst=burst,
            hosts_services=hosts_services and (link is None or link.hosts_services),
            is_replaceable=link is not None,
            warns_of_stores=is_first,
        )
        served = names or list(settings.queues)
        address = _metrics_address(metrics_host, metrics_port)
        if processes and link is None:
            _refuse_memory(settings, served)
            console.take_over(log_level)
            _supervise(settings, served, processes, address)

        meter = None
        if address is not None:
            from forj.worker.process.metrics import worker_meter

            meter = worker_meter(address, settings, served, link)
        if not is_first:
            given_warnings.update(settings.warnings)
        try:
            registry = invocation.registry  # first, since importing the app may set logging up
        finally:
            refuse_green_threads()  # even after a failed import, which their patching may cause
        if not console.take_over(log_level) and is_json and is_first:
            log.warning("--log-format json does not apply: the application has set logging up")
        manager = QueueManager.for_app(invocation.app)

        def announce() -> None:
            banner = _banner(manager.settings, registry, options, processes, address)
            if is_json:
                log.info("%s", banner)
            else:
                tell(banner)

        status = run_process(manager, registry, options, announce, link, console.log_outcome, meter)
        raise typer.Exit(status)

    command.__doc__ = help
    return command


worker = _worker_command(
    """Run jobs until SIGTERM or Ctrl-C.

    \b
    Examples:
      bin/app worker
      bin/app worker -q emails -q default -c 8    (emails first)
      bin/app worker --processes 4 --log-format json --metrics-port 9100
      bin/app worker --processes 4 --max-memory 512MiB
      bin/app worker --burst                      (until the queues are empty)
    """
)
work = _worker_command(
    """Run jobs as `worker` does, four at a time by default.

    \b
    Examples:
      bin/app queue:work
      bin/app queue:work -q emails -q default    (emails first)
      bin/app queue:work -c 16 --max-jobs 1000
    """,
    shared_slots=4,
)
run = _worker_command(
    """Run workers and services together.

    \b
    Examples:
      bin/app run
      bin/app run -q emails --log-level warning
    """,
    hosts_services=True,
)


def _memory_limit(text: str | None) -> int:
    if text is None:
        return 0
    if (size := parse_size(text)) < 2**20:
        raise InvalidOption(
            f'--max-memory must be a size with its unit, such as "512MiB" or "1.5GiB", not {text!r}'
        )
    return size


def _metrics_address(host: str | None, port: int | None) -> tuple[str, int] | None:
    if port is None:
        if host is not None:
            raise ConfigError("--metrics-host needs --metrics-port")
        return None
    require_extra("metrics", "prometheus_client", "--metrics-port")
    return (host or "").strip("[]") or _LOOPBACK, port


def _supervise(
    settings: Settings, queues: list[str], processes: int, address: tuple[str, int] | None
) -> NoReturn:
    from forj.worker.health.reports import supervisor_health_socket
    from forj.worker.process.supervisor import supervise
    from forj.worker.telemetry.metrics.feeds import Feeds

    feeds = Feeds()
    with supervisor_health_socket(settings.app, queues):
        if address is not None:
            from forj.worker.process.metrics import serve_feeds

            serve_feeds(address, settings, queues, feeds)
        raise typer.Exit(supervise(settings, processes, feeds))


def _refuse_memory(settings: Settings, names: list[str]) -> None:
    for name in names:
        if settings.queue(name).url.driver == "memory":
            raise ConfigError(
                f'--processes needs a store that processes can share, and the queue "{name}" is '
                f"in memory://; set {settings.app.variable_prefix}QUEUE_URL to a sqlite:// or "
                "redis:// URL"
            )


def _banner(
    settings: Settings,
    registry: "Registry[Any]",
    options: WorkerOptions,
    processes: int | None,
    address: tuple[str, int] | None,
) -> str:
    queues = [settings.queue(name) for name in options.queues or settings.queues]
    rows = [(q.name, "shared" if options.concurrency else q.workers, q.url) for q in queues]
    lines = [f"{settings.app.name} worker", columns([("queue", "slots", "broker"), *rows])]
    if options.concurrency:
        order = "in this order" if options.queues else "by turns"
        lines.append(f"  The queues share {options.concurrency} slot(s), {order}.")
    if processes:
        lines.append(f"  {processes} process(es), each with these slots.")
    if options.hosts_services and registry.services:
        where = ", in process 1" if processes else ""
        lines.append(f"  Services{where}: {', '.join(each.source for each in registry.services)}")
    if address is not None:
        lines.append("  /metrics, /healthz and /readyz are on {}, port {}.".format(*address))
    lines += [f"note: {notice}" for notice in reach_notices(settings.app, queues)]
    lines.append(
        "Running the jobs that are due." if options.burst else "Waiting for jobs. Ctrl-C to stop."
    )
    return "\n".join(lines)
