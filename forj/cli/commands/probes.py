"""`probe` and `health`, the commands that ask whether workers are really working."""

import signal
from typing import Annotated, Any

import typer

from forj.cli.commands.options import Queues, queue_option
from forj.cli.invocation import AppContext
from forj.cli.output import JsonFlag, show_json, tell
from forj.cli.terminal import show_table
from forj.core.durations import format_duration, to_seconds
from forj.core.errors import InvalidOption

_OUTCOMES = {"drained": "finished in the drain", "busy": "all slots busy"}


def probe(
    context: AppContext,
    queues: Queues = None,
    hold: Annotated[
        str,
        typer.Option(metavar="DURATION", help="Keep the job in flight, to rehearse a SIGTERM."),
    ] = "0s",
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for a worker.")
    ] = "10s",
    as_json: JsonFlag = False,
) -> None:
    """Send a harmless job through each queue; exit 1 unless workers finish them all.

    \b
    Examples:
      bin/app probe
      bin/app probe -q emails --hold 5s    (then stop the worker that it names)
    """
    from forj.ops.probe import probe

    def on_held(queue: str, worker: str) -> None:
        holding = f"{worker} holds the probe for {format_duration(held)}"
        tell(f"{queue}: {holding}; to rehearse a shutdown, stop that worker now")

    held, patience = to_seconds(hold, "--hold"), _timeout(timeout)
    context.obj.tell_reach(dict.fromkeys(queues or context.obj.manager.settings.queues))
    # Treat these like Ctrl-C, so that the probe jobs are removed on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    findings = probe(
        context.obj.manager, queues or (), hold=held, timeout=patience, on_held=on_held
    )
    if as_json:
        show_json(findings)
    elif any(finding["outcome"] != "unreachable" for finding in findings):
        show_table(("queue", "probe", "worker", "waited", "ran"), [*map(_probe_row, findings)])
    problems = [_problem(finding) for finding in findings if not finding["ok"]]
    for problem in dict.fromkeys(problems):
        tell(f"error: {problem}")
    raise typer.Exit(1 if problems else 0)


def _probe_row(finding: dict[str, Any]) -> list[str]:
    outcome = finding["outcome"]
    return [
        finding["queue"],
        _OUTCOMES.get(outcome, outcome.replace("_", " ")),
        finding["worker"] or "-",
        _duration(finding["wait_s"]),
        _duration(finding["run_s"]),
    ]


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return format_duration(seconds) if seconds else "<1ms"


def _problem(finding: dict[str, Any]) -> str:
    """An unreachable store's line names no queue, so that the lines of its queues merge."""
    queue = "" if finding["outcome"] == "unreachable" else f"{finding['queue']}: "
    return f"{queue}{finding['cause']}"


def health(
    context: AppContext,
    live: Annotated[
        bool, typer.Option("--live", help="Check liveness only, which no store's outage fails.")
    ] = False,
    queues: Annotated[
        list[str] | None, queue_option("Require a worker for this queue. Repeatable.")
    ] = None,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a worker may take to answer.")
    ] = "3s",
    as_json: JsonFlag = False,
) -> None:
    """Check that this host's workers are live and ready; exit 1 if not. It needs no store.

    \b
    Examples:
      bin/app health           (a readiness probe)
      bin/app health --live    (a liveness probe)
      bin/app health -q emails
    """
    from forj.ops.health import check_health

    found = check_health(context.obj.app, queues or (), _timeout(timeout))
    if as_json:
        show_json(found)
    elif found["processes"]:
        show_table(("pid", "process", "queues", "state"), [*map(_health_row, found["processes"])])
    if not found["live" if live else "ready"]:
        tell(f"error: not {'ready' if found['live'] else 'live'}: {found['reason']}")
        raise typer.Exit(1)


def _health_row(report: dict[str, Any]) -> list[object]:
    state = "live and ready" if report["role"] == "worker" else "live"
    if report["reason"]:
        state = f"{'live, not ready' if report['live'] else 'not live'}: {report['reason']}"
    return [report["pid"], report["role"], ", ".join(report["queues"]) or "-", state]


def _timeout(text: str) -> float:
    seconds = to_seconds(text, "--timeout")
    if not seconds:
        raise InvalidOption("--timeout must be more than 0")
    return seconds
