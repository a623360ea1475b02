"""Whether workers are live (restart them if not) and ready (able to take a job now).

A report is `{"live", "ready", "reason", ...}`, where the reason is None if both hold.
"""

import os
from collections.abc import Collection, Sequence
from typing import Any

from forj.core.durations import format_duration
from forj.core.manifest import App
from forj.worker.health.sockets import HealthSocket, ask_health_sockets

Report = dict[str, Any]

ANSWER_TIMEOUT = 3.0


def process_report(
    role: str, queues: Sequence[str], *, dead: str | None = None, unready: str | None = None
) -> Report:
    """This process's report, given why it is not live or not ready."""
    return {
        "live": dead is None,
        "ready": dead is None and unready is None,
        "reason": dead or unready,
        "role": role,
        "pid": os.getpid(),
        "parent_pid": os.getppid(),
        "queues": list(queues),
    }


def supervisor_health_socket(app: App, queues: Sequence[str]) -> HealthSocket:
    """A supervisor answers too, so that a host stays live while its only worker is replaced."""
    return HealthSocket(app, lambda: process_report("supervisor", queues))


def host_reports(app: App, timeout: float = ANSWER_TIMEOUT) -> list[Report]:
    """A report from each of the app's processes on this host. Blocks."""
    silent = process_report(
        "unknown",
        [],
        dead=f"gave no answer in {format_duration(timeout)}: it is frozen, or C code holds the GIL",
    )
    return [
        report or {**silent, "pid": pid, "parent_pid": None}
        for pid, report in ask_health_sockets(app, timeout)
    ]


def supervised_report(app: App, pids: Collection[int], timeout: float = ANSWER_TIMEOUT) -> Report:
    """In a supervisor: the verdict on itself and on its processes, which have `pids`. Blocks."""
    ours = {os.getpid(), *pids}
    return verdict([report for report in host_reports(app, timeout) if report["pid"] in ours])


def verdict(reports: Sequence[Report], required: Sequence[str] = ()) -> Report:
    """Live if every process is; ready if each of their queues also has a ready worker.

    So one worker of several may start or drain, as in a deploy, without failing the whole.
    """
    served = list(dict.fromkeys(queue for report in reports for queue in report["queues"]))
    dead = next((_blame(report) for report in reports if not report["live"]), None)
    missing = [queue for queue in required if queue not in served]
    if dead is None and missing:
        dead = f"no worker on this host serves {', '.join(missing)}"
    elif not reports:
        dead = "no worker is running on this host, for this user and this copy of the app"
    reasons = (_why_unready(queue, reports) for queue in required or served)
    unready = next(filter(None, reasons), None)
    return {"live": not dead, "ready": not (dead or unready), "reason": dead or unready}


def _why_unready(queue: str, reports: Sequence[Report]) -> str | None:
    workers = [each for each in reports if each["role"] == "worker" and queue in each["queues"]]
    if any(worker["ready"] for worker in workers):
        return None
    return _blame(workers[0]) if workers else "the supervisor has no worker process running"


def _blame(report: Report) -> str:
    return f"pid {report['pid']} {report['reason']}"
