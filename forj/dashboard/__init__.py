"""The web dashboard. It presents `forj.ops`, and decides nothing."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from forj.client.clients import Client, SyncClient
from forj.core.errors import ConfigError, InvalidOption
from forj.core.extras import require_extra
from forj.core.quoting import quoted
from forj.queues.manager import QueueManager

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from forj.dashboard.guards import Authorize

__all__ = ["create_app"]


def create_app(
    jobs: type[Client] | type[SyncClient],
    *,
    allowed_hosts: Collection[str] = (),
    read_only: bool = False,
    token: str | None = None,
    authorize: "Authorize | None" = None,
) -> "ASGIApp":
    """The dashboard of the app whose generated `Jobs` class this is, to mount under any prefix.

    It answers to loopback and to `allowed_hosts`, and needs one way to tell who may enter:

    - `token`, which by default is FORJ_DASHBOARD_TOKEN. Visitors type it into a form.
    - `authorize`, a `def` or `async def` function that is given each Starlette request. It returns
      True to let it in, False to refuse it, or a response to send instead, such as a redirect to
      your login page.

    With both, a visitor has to pass both. With neither, it raises `ConfigError`.
    """
    require_extra("dashboard", "starlette", "the dashboard")
    from forj.dashboard.app import Dashboard
    from forj.dashboard.guards import Guards, configured_token

    if not hasattr(jobs, "_app"):
        raise InvalidOption(f"create_app takes the generated Jobs class, not {quoted(jobs)}")
    if isinstance(allowed_hosts, str):
        raise InvalidOption(f"allowed_hosts must be a list, such as [{quoted(allowed_hosts)}]")
    if authorize is not None and not callable(authorize):
        raise InvalidOption(f"authorize must be a function of the request, not {quoted(authorize)}")
    token = token or configured_token(jobs._app)
    if not token and authorize is None:
        raise ConfigError(
            "the dashboard shows every job's payload, so it needs a login: give create_app an "
            "authorize= function, or set FORJ_DASHBOARD_TOKEN (`openssl rand -hex 32` makes one)"
        )
    guards = Guards(allowed_hosts, token, authorize, read_only=read_only)
    return Dashboard(QueueManager.for_app(jobs._app), guards)
