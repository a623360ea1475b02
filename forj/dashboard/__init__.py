"""The web dashboard. It presents `forj.ops`, and decides nothing.

server      serves the app, for `bin/app dashboard`
app         routes each request, and turns errors into pages
guards      who may enter; with sign_in, sessions and throttle for the token
visit       what a page or an action is given, and how it answers
forms       what every POST carries, so that it acts once and leads back
addresses   prefixes, proxies and cookies' names
shared      what the processes of one dashboard tell each other
formats     how templates write numbers, times and errors
pages/      a module for each page, named as its path: `page` draws it, and the rest are its actions
templates/  the pages' HTML; parts, lists and selection have the macros that they share
static/     the style, and the scripts for refreshing and selecting
"""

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
    """Build the dashboard as an ASGI app, to mount in your own application under any prefix.

    The dashboard shows payloads, so it needs `token` or `authorize`. With both, a visitor has to
    pass both.

    Example:
        ```python
        app.mount("/jobs", create_app(Jobs, authorize=is_admin, allowed_hosts=["example.com"]))
        ```

    Args:
        jobs: The generated class `Jobs` or `SyncJobs`.
        allowed_hosts: The host names to answer to, or "*" for any. Loopback is always allowed, and
            with a token so is any IP address.
        read_only: Refuse every change, such as retrying a job or pausing a queue.
        token: A secret that visitors type into a form. By default FORJ_DASHBOARD_TOKEN.
        authorize: A `def` or `async def` function that is given each Starlette request. It returns
            True to let it in, False to refuse it, or a response to send instead, such as a redirect
            to your login page.

    Raises:
        ConfigError: There is neither a token nor `authorize`, or the `dashboard` extra is missing.
        InvalidOption: An argument is not of the kind described.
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
