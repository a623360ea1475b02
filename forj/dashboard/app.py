"""The ASGI app. Every request goes through `_answer`, so no page can skip a guard."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from forj.core.errors import (
    ConfigError,
    ForjError,
    InvalidOption,
    InvalidPayload,
    JobNotFound,
    QueueUnavailable,
    ScheduleNotFound,
)
from forj.dashboard import sign_in
from forj.dashboard.addresses import path_of
from forj.dashboard.formats import without_flags
from forj.dashboard.forms import Submissions
from forj.dashboard.guards import HEADERS, Guards, check_csrf
from forj.dashboard.pages import (
    bulk,
    failures,
    job,
    jobs,
    limits,
    messages,
    overview,
    schedules,
    sql,
    statistics,
    wiring,
    workers,
    workflows,
)
from forj.dashboard.shared import meeting_places
from forj.dashboard.visit import Visit
from forj.ops.current_wiring import CurrentWiring
from forj.ops.file_watch import FileWatch, StoreMissing
from forj.ops.store_files import absences
from forj.queues.manager import Queue, QueueManager

log = logging.getLogger("forj.dashboard")

PAGES = {
    "/": overview.page,
    "/jobs": jobs.page,
    "/job": job.page,
    "/failures": failures.page,
    "/bulk": bulk.page,
    "/statistics": statistics.page,
    "/workers": workers.page,
    "/schedules": schedules.page,
    "/limits": limits.page,
    "/messages": messages.page,
    "/workflows": workflows.page,
    "/chains": workflows.chains,
    "/batches": workflows.batches,
    "/sql": sql.page,
    "/wiring": wiring.page,
}
CHANGES = {
    "/queue/pause": overview.pause,
    "/queue/resume": overview.resume,
    "/schedule/pause": schedules.pause,
    "/schedule/resume": schedules.resume,
    "/schedule/run": schedules.run,
    "/tenant/pause": overview.pause_tenant,
    "/tenant/resume": overview.resume_tenant,
    "/job/retry": job.retry,
    "/job/cancel": job.cancel,
    "/job/signal": job.signal,
    "/job/forget": job.forget,
    "/job/expedite": job.expedite,
    "/job/restart": job.restart,
    "/job/delete": job.delete,
    "/bulk/propose": bulk.propose,
    "/bulk/start": bulk.start,
    "/bulk/stop": bulk.stop,
    "/messages/redrive": messages.redrive,
    "/message/redrive": messages.redrive_one,
    "/message/delete": messages.delete_one,
    "/batch/cancel": workflows.cancel_batch,
}
_POSTS = {**CHANGES, "/sql": sql.page, "/sign-in": sign_in.sign_in, "/sign-out": sign_in.sign_out}
_ROUTES = {"GET": PAGES, "HEAD": PAGES, "POST": _POSTS}
_FILES = {f"/static/{file.name}": file for file in Path(__file__).with_name("static").iterdir()}
_PATHS = {*PAGES, *_POSTS, *_FILES}
_LARGEST_FORM = 256 * 2**10
_ERRORS = (
    (StoreMissing, 503, "The store is not there"),
    (QueueUnavailable, 503, "The store cannot be reached"),
    (JobNotFound, 404, "No such job"),
    (ScheduleNotFound, 404, "No such schedule"),
    (InvalidOption, 400, "That request is not valid"),
    (InvalidPayload, 400, "That value is not valid"),
    (ConfigError, 400, "That request is not valid"),
    (ForjError, 409, "That could not be done"),
)


class Dashboard:
    """Checks each request, routes it to a page or an action, and turns errors into pages."""

    def __init__(self, manager: QueueManager, guards: Guards) -> None:
        self._guards = guards
        self._wiring = CurrentWiring(manager)
        self._files = FileWatch()
        self._guarded = lru_cache(maxsize=1)(self._files.guarding)
        self._guarded(manager)
        self._submissions = Submissions()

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
            instead = await self._guards.refusal(request)
            if instead is not None:
                return instead
        except HTTPException as refusal:  # plain text, since a page would reveal the app's name
            return PlainTextResponse(refusal.detail, refusal.status_code, refusal.headers)
        path = path_of(request, _PATHS)
        if request.method in ("GET", "HEAD") and path in _FILES:
            return FileResponse(_FILES[path], headers={"cache-control": "max-age=300"})
        visit = await run_in_threadpool(self._begin, request, path)
        try:
            if not visit.is_read:
                visit.form = await _read_form(request)
            return await run_in_threadpool(self._route, visit)
        except ClientDisconnect:
            raise
        except Exception as error:
            return _error_page(visit, error)

    def _begin(self, request: Request, path: str) -> Visit:
        current = self._wiring.get()
        manager = self._guarded(current.manager)
        urls = [queue.url for queue in manager.settings.queues.values()]
        unused = absences(url for url in urls if not self._files.has_gone(url))
        replaced, problem = self._files.replaced(), self._wiring.problem
        return Visit(request, path, manager, current, self._guards, unused, replaced, problem)

    def _route(self, visit: Visit) -> Response:
        request, path = visit.request, visit.path
        if visit.is_read and path == "/sign-in":  # a bookmark
            return visit.redirect(visit.url("/"))
        if path != "/sign-in":
            visit.is_signed_in = sign_in.is_signed_in(visit)
            if not visit.is_signed_in:
                return sign_in.ask_for_token(visit)
        if path not in PAGES and path not in _POSTS:
            raise HTTPException(404, "The dashboard has no such page.")
        answer = _ROUTES.get(request.method, {}).get(path)
        if answer is None:
            raise HTTPException(405, f"This address does not take {request.method}.")
        is_change = not visit.is_read and path in CHANGES
        if is_change and self._guards.is_read_only:
            raise HTTPException(403, "This dashboard is read-only.")
        if not visit.is_read:
            check_csrf(request, visit.ticket.secret, visit.csrf_secret)
        # Messages are read through their own client, which knows nothing of the watch.
        if path.startswith("/message") and (url := visit.manager.settings.url):
            self._files.check(url, writes=is_change)
        return self._change(visit, answer) if is_change else answer(visit)

    def _change(self, visit: Visit, action: Callable[[Visit], Response]) -> Response:
        nonce = visit.ticket.nonce
        if not nonce:  # a script's, which no page has drawn
            return action(visit)
        content = (visit.path, visit.request.scope["query_string"], visit.form)
        return self._submissions.once(nonce, content, _place_of(visit), partial(action, visit))


def _place_of(visit: Visit) -> Queue | None:
    """The store that the change is for, if it names one, so that no other's outage delays it."""
    places = meeting_places(visit.manager)
    named = visit.manager.settings.queues.get(visit.get("queue") or visit.form.get("queue", ""))
    return next((each for each in places if not named or each.settings.url == named.url), None)


def _error_page(visit: Visit, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        code, message, headers = error.status_code, error.detail, error.headers
        title = HTTPStatus(code).phrase
    elif isinstance(error, ForjError):
        _, code, title = next(row for row in _ERRORS if isinstance(error, row[0]))
        message = without_flags(str(error))
    else:
        log.error("the dashboard could not answer a request", exc_info=error)
        code, title, message = 500, "Something went wrong", "The server's log has the cause."
    # A store that has hung may still do what it was sent, long after this has given up.
    is_change = not visit.is_read and visit.path in CHANGES
    is_in_doubt = is_change and code >= 500 and not isinstance(error, StoreMissing)
    response = visit.render(
        "error",
        code,
        title="The change may have taken effect" if is_in_doubt else title,
        message=message,
        is_in_doubt=is_in_doubt,
        is_live=code == 503 and visit.is_read,
    )
    response.headers.update(headers or {})
    return response


async def _read_form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise HTTPException(413, f"A form holds at most {_LARGEST_FORM >> 10} KiB.")
    return dict(parse_qsl(body.decode(errors="replace")))
