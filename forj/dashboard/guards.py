"""Who may see the dashboard, and which requests may change anything."""

import hmac
import inspect
import os
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Collection
from ipaddress import ip_address

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from forj.core.errors import ConfigError, InvalidOption
from forj.core.manifest import App
from forj.core.quoting import quoted
from forj.queues.dotenv import Unset, read_dotenv

Authorize = Callable[[Request], bool | Response | Awaitable[bool | Response]]

TOKEN_VARIABLE = "FORJ_DASHBOARD_TOKEN"
SESSION_COOKIE, CSRF_COOKIE = "forj_session", "forj_csrf"
SESSION_SECONDS = 7 * 86_400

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
        if isinstance(value := dotenv.get(TOKEN_VARIABLE, ""), Unset):
            raise ConfigError(value.problem(f"{TOKEN_VARIABLE} in .env"))
        token = value.strip()
    return token or None


class Guards:
    def __init__(
        self,
        hosts: Collection[str],
        token: str | None,
        authorize: Authorize | None = None,
        *,
        read_only: bool,
    ) -> None:
        if wrong := [host for host in hosts if "/" in host or ("*" in host and host != "*")]:
            raise InvalidOption(
                f'an allowed host is a name such as "example.com", not {quoted(wrong[0])}'
            )
        self._hosts = {"localhost", *(_name_in(host) or host.lower() for host in hosts)}
        self._token = token
        self._authorize = authorize
        self.has_token = bool(token)
        self.is_read_only = read_only

    def check_host(self, request: Request) -> None:
        """Or a stranger's page could point its own name at this address, and read the answers."""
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

    def is_token(self, text: str) -> bool:
        return _same(self._sign(text), self._sign(self._token or ""))

    def new_session(self) -> str:
        """It holds no token, and every process with the same token accepts it."""
        ends_at = int(time.time()) + SESSION_SECONDS
        return f"{ends_at}.{self._sign(f'session {ends_at}')}"

    def is_signed_in(self, request: Request) -> bool:
        if not self._token:
            return True
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(bearer):
            return True
        ends_at, _, signature = request.cookies.get(SESSION_COOKIE, "").partition(".")
        return _same(signature, self._sign(f"session {ends_at}")) and int(ends_at) > time.time()

    def _sign(self, text: str) -> str:
        return hmac.new((self._token or "").encode(), ascii(text).encode(), "sha256").hexdigest()


def csrf_token(request: Request) -> str:
    known = request.cookies.get(CSRF_COOKIE, "")
    return known if re.fullmatch("[0-9a-f]{32}", known) else secrets.token_hex(16)


def check_csrf(request: Request, given: str) -> None:
    """The browser's word counts too, since a server on another port of this host shares cookies."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_ours = site in ("same-origin", "none")
    else:
        is_ours = (
            "origin" not in headers or headers["origin"].partition("://")[2] == headers["host"]
        )
    if not is_ours or not _same(given, csrf_token(request)):
        raise HTTPException(
            403, "This form did not come from the dashboard, or is too old. Reload, and try again."
        )


def _name_in(host: str) -> str:
    match = _HOST.fullmatch(host.lower())
    return match[1] or match[2] if match else ""


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())
