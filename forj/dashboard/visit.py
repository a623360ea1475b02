"""One request, as pages and actions see it: its parameters, and the ways to answer it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from forj.core.errors import InvalidOption
from forj.core.quoting import quoted
from forj.core.text import printable, shorten
from forj.dashboard.formats import TEMPLATES
from forj.dashboard.guards import CSRF_COOKIE, Guards, csrf_token
from forj.queues.manager import Queue, QueueManager
from forj.worker.registry import Registry

_NOTICE_COOKIE = "forj_notice"


@dataclass
class Visit:
    request: Request
    manager: QueueManager
    guards: Guards
    load_registry: Callable[[], Registry[Any]]
    form: dict[str, str] = field(default_factory=dict)

    def get(self, name: str) -> str | None:
        """A query parameter. An empty one, as a form sends it, is none."""
        return self.request.query_params.get(name) or None

    def require(self, name: str) -> str:
        if (value := self.get(name)) is None:
            raise InvalidOption(f'the address lacks its parameter "{name}"')
        return value

    def number(self, name: str) -> int:
        if not re.fullmatch("[0-9]{1,18}", text := self.require(name)):
            raise InvalidOption(
                f'the parameter "{name}" must be a whole number, not {quoted(text)}'
            )
        return int(text)

    def queues(self) -> list[Queue]:
        return self.manager.queues(self.get("queue"))

    def url(self, path: str, /, **parameters: object) -> str:
        """Users' text goes in the query, where no "/" or ".." has a meaning."""
        prefix = quote(self.request.scope.get("root_path", "").rstrip("/"))
        query = urlencode({k: v for k, v in parameters.items() if v is not None}, errors="replace")
        return f"{prefix}{path}" + (f"?{query}" if query else "")

    def render(self, template: str, code: int = 200, /, **values: object) -> Response:
        csrf, cookies = csrf_token(self.request), self.request.cookies
        # A page that refreshes itself must leave the notice to the page that it is meant for.
        notice = "" if "x-refresh" in self.request.headers else cookies.get(_NOTICE_COOKIE, "")
        settings = self.manager.settings
        shared = {
            "app": settings.app,
            "queue_names": list(settings.queues),
            "url": self.url,
            "asked": dict(self.request.query_params),
            "csrf": csrf,
            "notice": unquote(notice),
            "guards": self.guards,
            "is_signed_in": self.guards.is_signed_in(self.request),
            "unreachable": {},
        }
        html = TEMPLATES.get_template(f"{template}.html").render(shared | values)
        response = HTMLResponse(printable(html, keep="\n\t"), code)
        if csrf != cookies.get(CSRF_COOKIE):
            self.set_cookie(response, CSRF_COOKIE, csrf)
        if notice:
            self.set_cookie(response, _NOTICE_COOKIE, "", 0)
        return response

    def redirect(self, url: str, notice: str = "") -> Response:
        response = RedirectResponse(url, 303)
        if notice:
            self.set_cookie(response, _NOTICE_COOKIE, quote(shorten(notice, 300), safe=""), 30)
        return response

    def set_cookie(
        self, response: Response, name: str, value: str, seconds: int | None = None
    ) -> None:
        is_https = self.request.scope["scheme"] == "https"
        response.set_cookie(
            name, value, seconds, path=self.url("/"), secure=is_https, httponly=True
        )
