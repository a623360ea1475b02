"""Who may see the dashboard, and which requests may change anything."""

import hmac
import inspect
import os
import re
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from ipaddress import ip_address

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from forj.core.errors import ConfigError, InvalidOption
from forj.core.manifest import App
from forj.core.quoting import quoted
from forj.dashboard.sessions import Sessions
from forj.dashboard.throttle import Throttle
from forj.queues.dotenv import Unset, read_dotenv

Authorize = Callable[[Request], bool | Response | Awaitable[bool | Response]]

TOKEN_VARIABLE = "FORJ_DASHBOARD_TOKEN"

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?", re.ASCII)


def configured_token(app: App) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and app.root:
        dotenv = read_dotenv(
            app.root / ".env", os.environ, lambda line: line.startswith(TOKEN_VARIABLE)
        )
        value = dotenv.get(TOKEN_VARIABLE, "")
        if isinstance(value, Unset):
            raise ConfigError(value.problem(f"{TOKEN_VARIABLE} in .env"))
        token = value.strip()
    return token or None


class Guards:
    """The dashboard's access rules: allowed hosts, the token, `authorize`, and read-only mode."""

    def __init__(
        self,
        hosts: Collection[str],
        token: str | None,
        authorize: Authorize | None = None,
        *,
        read_only: bool,
    ) -> None:
        wrong = [host for host in hosts if "/" in host or ("*" in host and host != "*")]
        if wrong:
            raise InvalidOption(
                f'an allowed host is a name such as "example.com", not {quoted(wrong[0])}'
            )
        self._hosts = {"localhost", *(_name_in(host) or host.lower() for host in hosts)}
        self._token = token
        self._authorize = authorize
        self._throttle = Throttle()
        self.sessions = Sessions(token or "")
        self.has_token = bool(token)
        self.is_read_only = read_only

    def check_host(self, request: Request) -> None:
        """Refuse an unknown Host, against DNS rebinding: a hostile page pointing its name here."""
        name = _name_in(request.headers.get("host", ""))
        try:
            is_allowed = ip_address(name).is_loopback or self.has_token
        except ValueError:
            is_allowed = False
        if not is_allowed and self._hosts.isdisjoint((name, "*")):
            raise HTTPException(
                400,
                f"The dashboard does not answer to the host {quoted(name)}. If that name is "
                "yours, give it as --allow-host, or among create_app's allowed_hosts.",
            )

    async def refusal(self, request: Request) -> Response | None:
        """What to answer instead, unless the application's own check lets the request in."""
        if self._authorize is None:
            return None
        verdict: object = await run_in_threadpool(self._authorize, request)
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if isinstance(verdict, Response):
            return verdict
        # Only True itself: a user, or a method that was never called, is truthy by accident.
        if verdict is True:
            return None
        if verdict:
            raise TypeError(
                f"authorize must return True, False or a response, not {quoted(verdict)}"
            )
        return PlainTextResponse("You may not see this dashboard.", 403)

    def is_token(self, request: Request, text: str) -> bool:
        """Raises `TooManyTries` if the request's address has to wait after wrong ones."""
        address = request.client.host if request.client else ""
        wanted = self._sign(self._token or "")
        return self._throttle.attempt(address, self._sign(text), partial(_same, wanted=wanted))

    def has_bearer_token(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(request, bearer)

    def _sign(self, text: str) -> str:
        return hmac.new((self._token or "").encode(), ascii(text).encode(), "sha256").hexdigest()


def check_csrf(request: Request, given: str, wanted: str) -> None:
    """Require the form's token to match its cookie, and the browser to report the same origin.

    The cookie alone is not enough, since a server on another port of this host shares cookies.
    """
    headers = request.headers
    hosts = (headers["host"], headers.get("x-forwarded-host"))  # which no other site's form can set
    if headers.get("sec-fetch-site"):
        is_ours = headers["sec-fetch-site"] in ("same-origin", "none")
    elif "origin" in headers:
        is_ours = headers["origin"].partition("://")[2] in hosts
    else:
        is_ours = True
    if not is_ours or not _same(given, wanted):
        raise HTTPException(
            403, "This form did not come from the dashboard, or is too old. Reload, and try again."
        )


def _name_in(host: str) -> str:
    match = _HOST.fullmatch(host.lower())
    return (match[1] or match[2]) if match else ""


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())
