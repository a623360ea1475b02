"""Signing in and out, cookies, proxies, and what every form does."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import FastAPI

from forj import Status
from forj.dashboard import create_app, throttle
from forj.dashboard.formats import without_flags
from forj.dashboard.forms import Ticket
from forj.ops.schedules import Selection
from tests.dashboard.test_rules import Visitor
from tests.dashboard.visiting import form_of, press, visitor_of, words_of
from tests.support.proxy import Proxy
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

TOKEN = "a-token-for-this-test-alone"


def sign_in(visitor, path="", token=TOKEN):
    return press(visitor, visitor.get(path), "Sign in", token=token)


def copy_cookies(source, *targets):
    for target in targets:
        target.cookies = httpx.Cookies(source.cookies)


@on_durable_stores
def test_signing_out_ends_the_session_in_every_process(depot, fail):
    fail("a")
    user, thief, colleague = (visitor_of(depot, token=TOKEN) for _ in range(3))
    page = sign_in(user)
    sign_in(colleague)
    copy_cookies(user, thief)
    assert thief.get("").status_code == 200

    page = press(user, page, "Sign out")
    assert "You are signed out." in page.text and "Not every store" not in page.text
    restarted = visitor_of(depot, token=TOKEN)
    copy_cookies(thief, restarted, user)
    assert [each.get("").status_code for each in (user, thief, restarted)] == [401] * 3
    assert colleague.get("").status_code == 200


def test_sessions_begin_and_end_while_the_store_is_down(depot, redis_server, monkeypatch):
    monkeypatch.setattr("forj.queues.store._PATIENCE", 0)
    with Proxy(target_port=redis_server.port) as proxy:
        monkeypatch.setenv("QUEUE_URL", f"redis://127.0.0.1:{proxy.port}?socket_timeout=0.2")
        user, thief = visitor_of(depot, token=TOKEN), visitor_of(depot, token=TOKEN)
        proxy.go_silent()
        page = sign_in(user, "wiring")
        assert page.status_code == 200
        copy_cookies(user, thief)
        assert "Not every store could record" in press(user, page, "Sign out").text
        copy_cookies(thief, user)
        proxy.resume()
        proxy.cut()
        wait_until(lambda: user.get("").status_code == thief.get("").status_code == 401)


def test_two_dashboards_on_one_host_share_no_cookie(depot):
    first, second = (visitor_of(depot, f"http://localhost:{port}/", token=TOKEN) for port in (1, 2))
    sign_in(first)
    second.cookies = first.cookies.jar
    assert second.get("").status_code == 401
    press(second, sign_in(second), "Sign out")
    assert first.get("").status_code == 200

    # Nor does one's session work under the other's name.
    names = {each.name.rpartition("_")[2] for each in first.cookies.jar}
    cookies = "; ".join(f"forj_session_{name}={first.cookie('session')}" for name in names)
    codes = [each.get("", headers={"cookie": cookies}).status_code for each in (first, second)]
    assert (len(names), codes) == (2, [200, 401])


def test_wrong_tokens_are_slowed(depot, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(throttle, "monotonic", lambda: now[0])
    visitor = visitor_of(depot, token=TOKEN)
    signed_in = Visitor(visitor.app, base_url="http://localhost/")
    sign_in(signed_in)

    def bearer(token):
        return visitor.get("", headers={"authorization": f"Bearer {token}"})

    assert {bearer("an old one").status_code for _ in range(9)} == {401}
    assert [sign_in(visitor, token=token).status_code for token in "abc"] == [401, 401, 429]
    assert bearer(TOKEN).status_code == 429 and "Try again in 1s" in sign_in(visitor).text
    assert signed_in.get("").status_code == 200
    waits = []
    for number in range(7):
        now[0] += 60
        assert bearer(number).status_code == 401
        waits.append(int(bearer("x").headers["retry-after"]))
    assert waits == [2, 4, 8, 16, 32, 60, 60]
    now[0] += 60
    assert sign_in(visitor).status_code == 200


def test_mounted_behind_a_proxy_that_strips_its_prefix_and_ends_tls(depot, queue):
    site = FastAPI()
    site.mount("/jobs", create_app(type(depot.jobs), token=TOKEN, allowed_hosts=["upstream"]))

    async def proxy(scope, receive, send):
        headers = dict(scope["headers"]) | {b"host": b"upstream", b"x-forwarded-proto": b"https"}
        headers[b"x-forwarded-host"] = b"example.com"
        path = scope["path"].removeprefix("/api")
        changed = {
            "scheme": "http",
            "root_path": "/api",
            "path": path,
            "headers": list(headers.items()),
        }
        await site(scope | changed, receive, send)

    origin = {"origin": "https://example.com"}
    visitor = Visitor(proxy, base_url="https://example.com/api/jobs/", headers=origin)
    page = sign_in(visitor, "?queue=other")
    assert str(page.url) == "https://example.com/api/jobs/?queue=other"
    assert "Paused other" in press(visitor, page, "Pause other").text
    assert queue("other").inspector.stats().is_paused
    assert visitor.get("static/style.css").status_code == 200
    assert {(each.secure, each.path) for each in visitor.cookies.jar} == {(True, "/api/jobs")}


def test_the_command_takes_a_root_path(depot):
    assert "such as" in depot.app("dashboard", "--root-path", "jobs", status=2).stderr
    server = depot.start("dashboard", "--port", "0", "--root-path", "/jobs/")
    address = re.search(r"(http://\S+)/jobs/", server.wait_for("The dashboard is at").log)[1]
    for path in ("/workers", "/jobs/workers"):  # whether the proxy strips it or not
        page = httpx.get(address + path, trust_env=False)
        assert "No worker is running" in page.text and 'href="/jobs/wiring"' in page.text


def test_filters_survive_questions_actions_and_signing_in(depot, fail):
    fail("a")
    visitor = visitor_of(depot, token=TOKEN)
    page = press(
        visitor, sign_in(visitor, "schedules?queue=clock", "wrong"), "Sign in", token=TOKEN
    )
    question = press(visitor, page, "Run now clock:nightly")
    assert 'href="/schedules?queue=clock"' in question.text
    page = press(visitor, question, "Run now")
    assert page.url.raw_path == b"/schedules?queue=clock" and "Dispatched" in page.text

    visitor.cookies.clear()
    refused = press(visitor, page, "Pause clock:nightly")
    assert "nothing was done" in refused.text
    page = press(visitor, refused, "Sign in", token=TOKEN)
    assert page.url.raw_path == b"/schedules?queue=clock" and "Resume" not in page.text


@pytest.mark.parametrize(
    "page", ["//example.com", "/\\example.com", "https://example.com", "/é", ""]
)
def test_a_form_leads_nowhere_else(page):
    assert Ticket.decode(Ticket.issue("secret", page).encode()).page == "/"


@on_durable_stores
def test_a_form_that_is_sent_twice_acts_once(depot, queue, fail, monkeypatch):
    fail("a")
    visitor, elsewhere = visitor_of(depot), visitor_of(depot)
    question = press(visitor, visitor.get("schedules"), "Run now clock:nightly")
    action, fields = form_of(question, "Run now")
    copy_cookies(visitor, elsewhere)
    has_begun, may_end, run = threading.Event(), threading.Event(), Selection.run

    def slow_run(*arguments):
        has_begun.set()
        assert may_end.wait(30)
        return run(*arguments)

    def send(sender):
        answer = sender.post(action, data=fields, follow_redirects=False)
        return answer.status_code, answer.headers["set-cookie"]

    monkeypatch.setattr(Selection, "run", slow_run)
    with ThreadPoolExecutor(3) as threads:
        answers = [threads.submit(send, visitor)]
        assert has_begun.wait(30)
        answers += [threads.submit(send, sender) for sender in (visitor, elsewhere)]
        may_end.set()
    ((code, notice),) = {each.result() for each in answers} | {send(visitor), send(elsewhere)}
    assert code == 303 and "Dispatched" in notice
    assert queue("clock").counts() == {Status.Waiting: 1}


def test_a_form_acts_again_after_another_of_its_page(depot, queue):
    visitor = visitor_of(depot)
    action, fields = form_of(visitor.get(""), "Pause other")
    for address in (action, "queue/resume?queue=other", action):
        visitor.post(address, data=fields)
    assert queue("other").inspector.stats().is_paused


def test_errors_name_no_flag(depot, queue):
    for name in ("default", "other"):
        queue(name).push("twice")
    visitor = visitor_of(depot)
    page = words_of(visitor.get("job?id=twice"))
    assert "twice" in page and "--" not in page
    page = words_of(visitor.get("sql", params={"sql": "SELECT payload.nope FROM order_plain"}))
    assert "needs double quotes" in page and "--" not in page
    limit = "stopped; add a LIMIT, select fewer columns"
    assert without_flags(f"{limit}, or raise memory_mib= or --memory-mib") == limit
    whole = "denied; as the owner, run what `bin/app queue:schema --grant ROLE` prints"
    assert without_flags(whole) == whole


def test_another_sites_link_does_not_run_a_query(depot):
    page = visitor_of(depot).get("sql?sql=SELECT+6*7", headers={"sec-fetch-site": "cross-site"})
    assert "SELECT 6*7" in page.text and "has not been run" in page.text and ">42<" not in page.text
