"""One request, as pages and actions see it: its parameters, and the ways to answer it."""

import re
import secrets
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from forj.core.durations import now_millis
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted
from forj.core.records import timestamp
from forj.core.text import printable, shorten
from forj.dashboard.addresses import is_https, local_page, narrows, prefix_of, site_of
from forj.dashboard.formats import TEMPLATES
from forj.dashboard.forms import Ticket
from forj.dashboard.guards import Guards
from forj.ops.current_wiring import Wiring
from forj.queues.manager import Queue, QueueManager
from forj.worker.wiring.registry import Registry


@dataclass
class Visit:
    """What every page and action is given."""

    request: Request
    path: str  # within the dashboard
    manager: QueueManager
    wiring: Wiring
    guards: Guards
    missing_files: list[str]  # about each SQLite file that has never been there
    replaced_files: list[Path]
    wiring_problem: str | None
    is_signed_in: bool = False
    form: dict[str, str] = field(default_factory=dict)

    @property
    def is_read(self) -> bool:
        return self.request.method in ("GET", "HEAD")

    @property
    def ticket(self) -> Ticket:
        return Ticket.decode(self.form.get("csrf", ""))

    @property
    def page(self) -> str:
        """Where the visitor is: the path and query of this page, or of the one with this form."""
        if not self.is_read:
            return self.ticket.page
        query = self.request.scope["query_string"].decode("latin-1")
        return local_page(f"{self.path}?{query}" if query else self.path)

    @cached_property
    def site(self) -> str:
        return site_of(self.request, self.manager.settings.app.name)

    @cached_property
    def csrf_secret(self) -> str:
        known = self.cookie("csrf")
        return known if re.fullmatch("[0-9a-f]{32}", known) else secrets.token_hex(16)

    def load_registry(self) -> Registry[Any]:
        """Raises `ConfigError`, with the reason, if the handlers cannot be imported."""
        return self.wiring.registry()

    def get(self, name: str) -> str | None:
        """A query parameter. An empty one, as a form sends it, is none."""
        return self.request.query_params.get(name) or None

    def typed(self, name: str) -> str | None:
        """A query parameter that a person may have pasted, without the spaces around it."""
        return (self.get(name) or "").strip() or None

    def require(self, name: str) -> str:
        value = self.get(name)
        if value is None:
            raise InvalidOption(f'the address lacks its parameter "{name}"')
        return value

    def number(self, name: str) -> int:
        text = self.require(name)
        if not re.fullmatch("[0-9]{1,18}", text):
            raise InvalidOption(
                f'the parameter "{name}" must be a whole number, not {quoted(text)}'
            )
        return int(text)

    def queues(self) -> list[Queue]:
        return self.manager.queues(self.get("queue"))

    def url(self, path: str, /, **parameters: object) -> str:
        """A link under the mount prefix. User text goes in the query, where ".." means nothing."""
        prefix = quote(prefix_of(self.request))
        query = urlencode({k: v for k, v in parameters.items() if v is not None}, errors="replace")
        return f"{prefix}{path}" + (f"?{query}" if query else "")

    def render(self, template: str, code: int = 200, /, **values: object) -> Response:
        """`unreachable` says, by queue, why the page knows nothing of that queue."""
        # A page that refreshes itself must leave the notice to the page that it is meant for.
        notice = "" if "x-refresh" in self.request.headers else self.cookie("notice")
        settings = self.manager.settings
        shared = {
            "app": settings.app,
            "queue_names": list(settings.queues),
            "url": self.url,
            "asked": dict(self.request.query_params),
            "csrf": Ticket.issue(self.csrf_secret, self.page).encode(),
            "notice": unquote(notice),
            "guards": self.guards,
            "is_signed_in": self.is_signed_in,
            "unreachable": {},
            "missing_files": self.missing_files,
            "replaced_files": self.replaced_files,
            "wiring_problem": self.wiring_problem,
            "status_code": code,
            "drawn_at": timestamp(now_millis()),
            "own_url": self.url(self.page),
            "form_page": None if self.is_read else self.url(self.page),
        }
        if isinstance(back := values.get("back"), str):
            values["back"] = self._with_filters(back)
        html = TEMPLATES.get_template(f"{template}.html").render(shared | values)
        response = HTMLResponse(printable(html, keep="\n\t"), code)
        if self.csrf_secret != self.cookie("csrf"):
            self.set_cookie(response, "csrf", self.csrf_secret)
        if notice:
            self.set_cookie(response, "notice", "", 0)
        return response

    def confirm(
        self, verb: str, effect: str, subject: str, back: str, **fields: str
    ) -> Response | None:
        """The page that asks first, and sends `fields` on; or None if this is its answer."""
        if self.form.get("confirmed") == "yes":
            return None
        subject = subject.replace("\r\n", "\n")
        return self.render(
            "confirm", verb=verb, effect=effect, subject=subject, back=back, fields=fields
        )

    def redirect(self, url: str, notice: str = "") -> Response:
        """If that leads back to the page that had the form, the page keeps its filters."""
        response = RedirectResponse(self._with_filters(url), 303)
        if notice:
            self.set_cookie(response, "notice", quote(shorten(notice, 300), safe=""), 30)
        return response

    def cookie(self, kind: str) -> str:
        return self.request.cookies.get(self._cookie_name(kind), "")

    def set_cookie(
        self, response: Response, kind: str, value: str, seconds: int | None = None
    ) -> None:
        response.set_cookie(
            self._cookie_name(kind),
            value,
            seconds,
            path=self.url("") or "/",
            secure=is_https(self.request),
            httponly=True,
        )

    def _cookie_name(self, kind: str) -> str:
        return f"forj_{kind}_{self.site}"

    def _with_filters(self, url: str) -> str:
        page = self.url(self.page)
        return page if not self.is_read and narrows(page, url) else url
