"""The command that serves the queues' metrics without running jobs."""

import signal
from typing import Annotated

import typer

from forj.cli.commands.options import Queues
from forj.cli.invocation import AppContext
from forj.cli.output import tell
from forj.core.extras import require_extra

_STOPS = {signal.SIGINT, signal.SIGTERM}


def metrics(
    context: AppContext,
    queues: Queues = None,
    port: Annotated[int, typer.Option(min=1, max=65_535, metavar="N")] = 9100,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other hosts in.")
    ] = "127.0.0.1",
) -> None:
    """Serve the queues' depths to Prometheus. It runs no job, and needs no worker.

    \b
    Examples:
      bin/app metrics --port 9100
      bin/app metrics --port 9100 --host 0.0.0.0 -q emails
    """
    require_extra("metrics", "prometheus_client", "this command")
    from forj.worker.process.metrics import serve_depths

    names = [queue.name for queue in context.obj.select(queues)]
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)  # before the server's threads inherit it
    serve_depths((host.strip("[]"), port), context.obj.manager.settings, names)
    tell(f"/metrics is on {host}, port {port}. Ctrl-C to stop.")
    signal.sigwait(_STOPS)
