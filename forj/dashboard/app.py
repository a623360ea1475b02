"""The ASGI app. Every request takes the one way through `_answer`, and so meets every guard."""

import logging
from contextlib import suppress
from functools import cache
from http import HTTPStatus
from importlib import import_module
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from forj.core.errors import ConfigError, ForjError, InvalidOption, JobNotFound, QueueUnavailable
from forj.dashboard import actions, pages
from forj.dashboard.guards import HEADERS, Guards, check_csrf
from forj.dashboard.visit import Visit
from forj.queues.manager import QueueManager
from forj.worker.drift import load_registry

log = logging.getLogger("forj.dashboard")

PAGES = {
    "/": pages.overview,
    "/jobs": pages.jobs,
    "/job": pages.job,
    "/failures": pages.failures,
    "/workers": pages.workers,
    "/schedules": pages.schedules,
    "/limits": pages.limits,
    "/messages": pages.messages,
    "/sql": pages.sql,
    "/wiring": pages.wiring,
}
CHANGES = {
    "/queue/pause": actions.pause,
    "/queue/resume": actions.resume,
    "/job/retry": actions.retry,
    "/job/cancel": actions.cancel,
    "/job/forget": actions.forget,
    "/failures/retry": actions.retry_group,
    "/failures/forget": actions.forget_group,
    "/messages/redrive": actions.redrive,
}
_POSTS = {**CHANGES, "/sql": pages.sql, "/sign-in": actions.sign_in, "/sign-out": actions.sign_out}
_FILES = {f"/static/{file.name}": file for file in Path(__file__).with_name("static").iterdir()}
_LARGEST_FORM = 256 * 2**10
_ERRORS = (
    (QueueUnavailable, 503, "The store cannot be reached"),
    (JobNotFound, 404, "No such job"),
    (InvalidOption, 400, "That request is not valid"),
    (ConfigError, 400, "That request is not valid"),
    (ForjError, 409, "That could not be done"),
)


class Dashboard:
    def __init__(self, manager: QueueManager, guards: Guards) -> None:
        self._manager, self._guards = manager, guards
        app = manager.settings.app
        self._load_registry = cache(
            lambda: load_registry(app, import_module(f"{app.wiring}.worker").import_registry)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        with suppress(ClientDisconnect):
            response = await self._answer(Request(scope, receive))
            response.headers.update(HEADERS)
            response.headers.setdefault("cache-control", "no-store")
            await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        try:
            self._guards.check_host(request)
            if (instead := await self._guards.refusal(request)) is not None:
                return instead
        except HTTPException as refusal:  # not as a page, which would name the app
            return PlainTextResponse(refusal.detail, refusal.status_code, refusal.headers)
        visit = Visit(request, self._manager, self._guards, self._load_registry)
        try:
            return await self._route(visit)
        except HTTPException as refusal:
            code, message = refusal.status_code, refusal.detail
            title = HTTPStatus(code).phrase
        except ForjError as error:
            _, code, title = next(row for row in _ERRORS if isinstance(error, row[0]))
            message = str(error)
        except ClientDisconnect:
            raise
        except Exception:
            log.exception("the dashboard could not answer a request")
            code, title, message = 500, "Something went wrong", "The server's log has the cause."
        is_live = code == 503 and request.method == "GET"
        return visit.render("error", code, title=title, message=message, is_live=is_live)

    async def _route(self, visit: Visit) -> Response:
        request, scope = visit.request, visit.request.scope
        path = scope["path"]
        if f"{path}/".startswith(f"{(prefix := scope.get('root_path', '').rstrip('/'))}/"):
            path = path.removeprefix(prefix) or "/"
        is_read = request.method in ("GET", "HEAD")
        if is_read and path in _FILES:
            return FileResponse(_FILES[path], headers={"cache-control": "max-age=300"})
        if not self._guards.is_signed_in(request) and (is_read or path != "/sign-in"):
            back = f"{path}?{scope['query_string'].decode('latin-1')}" if path in PAGES else "/"
            return visit.render("sign_in", 401, back=back.rstrip("?"), is_wrong=False)
        if path not in PAGES and path not in _POSTS:
            raise HTTPException(404, "The dashboard has no such page.")
        answer = (PAGES if is_read else _POSTS if request.method == "POST" else {}).get(path)
        if answer is None:
            raise HTTPException(405, f"This address does not take {request.method}.")
        if not is_read:
            if path in CHANGES and self._guards.is_read_only:
                raise HTTPException(403, "This dashboard is read-only.")
            visit.form = await _read_form(request)
            check_csrf(request, visit.form.get("csrf", ""))
        return await run_in_threadpool(answer, visit)


async def _read_form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise HTTPException(413, f"A form holds at most {_LARGEST_FORM >> 10} KiB.")
    return dict(parse_qsl(body.decode(errors="replace")))
