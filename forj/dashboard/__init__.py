"""The web dashboard. It presents `forj.ops`, and decides nothing."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from forj.client.clients import Client, SyncClient
from forj.core.errors import InvalidOption
from forj.core.extras import require_extra
from forj.queues.manager import QueueManager

if TYPE_CHECKING:
    from starlette.types import ASGIApp

__all__ = ["create_app"]


def create_app(
    jobs: type[Client] | type[SyncClient],
    *,
    allowed_hosts: Collection[str] = (),
    read_only: bool = False,
    token: str | None = None,
) -> "ASGIApp":
    """The dashboard of the app whose generated `Jobs` class this is, to mount under any prefix.

    It answers to loopback and to `allowed_hosts`. It asks for `token`, which by default is
    FORJ_DASHBOARD_TOKEN; with none, the application's own login must stand in front of it.
    """
    require_extra("dashboard", "starlette", "the dashboard")
    from forj.dashboard.app import Dashboard
    from forj.dashboard.guards import Guards, configured_token

    if not hasattr(jobs, "_app"):
        raise InvalidOption(f"create_app takes the generated Jobs class, not {jobs!r}")
    if isinstance(allowed_hosts, str):
        raise InvalidOption(f"allowed_hosts must be a list, such as [{allowed_hosts!r}]")
    guards = Guards(allowed_hosts, token or configured_token(jobs._app), read_only=read_only)
    return Dashboard(QueueManager.for_app(jobs._app), guards)
