"""The command that serves the dashboard."""

from typing import Annotated

import typer

from forj.cli.invocation import Invocation
from forj.cli.output import tell
from forj.core.extras import require_extra


def dashboard(
    context: typer.Context,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Off loopback it needs FORJ_DASHBOARD_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65_535, metavar="N", help="0 takes a free one.")
    ] = 8420,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    names: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="Also answer to this name. Repeatable."),
    ] = None,
) -> None:
    """Serve the web dashboard.

    \b
    Examples:
      bin/app dashboard
      bin/app dashboard --host 0.0.0.0 --allow-host jobs.example.com --read-only
    """
    for module in ("starlette", "uvicorn"):
        require_extra("dashboard", module, "the dashboard")
    from forj.dashboard.server import serve

    invocation = Invocation.of(context)
    invocation.select(None)
    serve(invocation.manager, host, port, names or [], read_only=read_only, tell=tell)
