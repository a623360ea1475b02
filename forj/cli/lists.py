"""What the commands that list things share: their options, and how a list ends."""

import shlex
from typing import Annotated, Any

import typer

from forj.cli.output import tell
from forj.cli.unknowns import fail_if_unknown

After = Annotated[str | None, typer.Option(metavar="CURSOR", help="Go on from an earlier page.")]
Limit = Annotated[int, typer.Option("-l", "--limit", metavar="N", help="At most this many.")]
Tenant = Annotated[
    str | None, typer.Option("--tenant", metavar="TENANT", help="Only this tenant's.")
]


def none_of(what: str, found: dict[str, Any]) -> str:
    """That there are none is known only if every queue has answered."""
    return f"No {what} in the queues that answered." if found["unreachable"] else f"No {what}."


def end_list(what: str, found: dict[str, Any]) -> None:
    """Say how to go on, and fail if a queue has not answered."""
    if found.get("next") is not None:
        tell(f"note: there are more; go on with --after {shlex.quote(str(found['next']))}")
    fail_if_unknown(what, found.get("unreachable", {}))
