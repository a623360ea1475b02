"""The command that serves the dashboard."""

from typing import Annotated

import typer

from forj.cli.invocation import AppContext
from forj.cli.output import tell
from forj.core.extras import require_extra


def dashboard(
    context: AppContext,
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
    root_path: Annotated[
        str, typer.Option(metavar="PATH", help="The prefix under which a proxy serves it.")
    ] = "",
) -> None:
    """Serve the web dashboard.

    \b
    Examples:
      bin/app dashboard
      bin/app dashboard --host 0.0.0.0 --allow-host jobs.example.com --read-only
      bin/app dashboard --allow-host example.com --root-path /ops/jobs
    """
    for module in ("starlette", "uvicorn"):
        require_extra("dashboard", module, "the dashboard")
    from forj.dashboard.server import serve

    context.obj.select(None)
    serve(
        context.obj.manager,
        host,
        port,
        names or [],
        read_only=read_only,
        root_path=root_path,
        tell=tell,
    )
