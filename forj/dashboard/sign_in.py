"""Signing in with the token, and out again."""

from starlette.responses import Response

from forj.dashboard.sessions import SESSION_SECONDS
from forj.dashboard.throttle import TooManyTries
from forj.dashboard.visit import Visit


def is_signed_in(visit: Visit) -> bool:
    """Blocks."""
    guards = visit.guards
    if not guards.has_token:
        return True
    if guards.sessions.is_open(visit.cookie("session"), visit.site, visit.manager):
        return True
    return guards.has_bearer_token(visit.request)


def ask_for_token(visit: Visit) -> Response:
    """The form remembers the page that was asked for, as every form does."""
    has_lost_a_form = not visit.is_read and visit.path != "/sign-out"
    problem = "Your session has ended, so nothing was done." if has_lost_a_form else None
    return visit.render("sign_in", 401, problem=problem)


def sign_in(visit: Visit) -> Response:
    try:
        is_right = visit.guards.is_token(visit.request, visit.form.get("token", "").strip())
    except TooManyTries as refusal:
        response = visit.render("sign_in", refusal.status_code, problem=refusal.detail)
        response.headers.update(refusal.headers or {})
        return response
    if not is_right:
        return visit.render("sign_in", 401, problem="That is not the token.")
    response = visit.redirect(visit.url(visit.page))
    visit.set_cookie(response, "session", visit.guards.sessions.begin(visit.site), SESSION_SECONDS)
    return response


def sign_out(visit: Visit) -> Response:
    notice = "You are signed out."
    if not visit.guards.sessions.end(visit.cookie("session"), visit.site, visit.manager):
        notice += (
            " Not every store could record that. Until they have, a copy of your cookie may still "
            "work in another process of the dashboard, or after a restart."
        )
    response = visit.redirect(visit.url("/"), notice)
    visit.set_cookie(response, "session", "", 0)
    return response
