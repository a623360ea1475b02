"""The guards and the bad cases, in this process, with the dashboard mounted in another app."""

import re
import socket
import sys

import pytest
from pydantic import BaseModel, SecretStr
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.routing import Mount
from starlette.testclient import TestClient

import forj
from forj.core import extras
from forj.core.records import Header
from forj.dashboard import create_app
from forj.dashboard.app import CHANGES, PAGES
from forj.ops import walks
from forj.ops.filters import JobFilter
from forj.ops.messages import messages_of
from forj.queues import store

PLAIN_PAGES = [path for path in PAGES if path != "/job"]


class Visitor(TestClient):
    def submit(self, path, headers=None, **fields):
        self.get("nothing")
        return self.post(path, data={"csrf": self.cookie("csrf"), **fields}, headers=headers)

    def cookie(self, kind):
        """Its value, or "" if the dashboard has set none."""
        prefix = f"forj_{kind}_"
        return next((each.value for each in self.cookies.jar if each.name.startswith(prefix)), "")


@pytest.fixture
def visit(depot):
    def visit(**options):
        options = {"authorize": lambda request: True} | options
        host = Starlette(routes=[Mount("/a/b", create_app(type(depot.jobs), **options))])
        return Visitor(host, base_url="http://localhost/a/b/")

    return visit


def test_every_page_is_strict_and_stays_under_its_prefix(visit):
    visitor = visit()
    for path in PLAIN_PAGES:
        page = visitor.get(path)
        assert page.status_code == 200, path
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert not re.search(r"<style|\sstyle=|<script(?! src)|\son\w+=", page.text)
        links = re.findall(r'(?:href|src|action)="([^"#]+)', page.text)
        assert {link[:5] for link in links} == {"/a/b/"}


def test_it_does_not_start_without_a_way_to_tell_who_may_enter(visit, monkeypatch):
    with pytest.raises(forj.ConfigError, match=r"authorize= function, or set FORJ_DASHBOARD_TOKEN"):
        visit(allowed_hosts=["shop.example.com"], authorize=None)
    monkeypatch.setenv("FORJ_DASHBOARD_TOKEN", "secret")
    assert visit(authorize=None).get("/").status_code == 401


def is_staff(request):
    return request.headers.get("x-role") == "staff"


async def is_staff_async(request):
    return is_staff(request)


@pytest.mark.parametrize("authorize", [is_staff, is_staff_async, lambda r: is_staff_async(r)])
def test_authorize_guards_every_page_and_change(visit, authorize):
    visitor = visit(authorize=authorize)
    for path in [*PAGES, "/static/style.css", "/nothing"]:
        page = visitor.get(path)
        assert (page.status_code, "depot" in page.text) == (403, False), path
    assert visitor.get("/", headers={"x-role": "staff"}).status_code == 200
    assert {visitor.submit(path).status_code for path in CHANGES} == {403}


def test_authorize_may_answer_itself_and_lets_nobody_in_by_accident(visit):
    def ask_for_a_password(request):
        raise HTTPException(401, headers={"www-authenticate": "Basic"})

    login = visit(authorize=lambda request: RedirectResponse("/login"))
    assert login.get("/", follow_redirects=False).headers["location"] == "/login"
    assert visit(authorize=ask_for_a_password).get("/").headers["www-authenticate"] == "Basic"
    assert visit(authorize=lambda request: None).get("/").status_code == 403
    with pytest.raises(TypeError, match="authorize must return True, False or a response"):
        visit(authorize=lambda request: "AnonymousUser").get("/")
    assert visit(token="secret").get("/").status_code == 401


def test_the_host_is_checked(visit):
    visitor = visit(allowed_hosts=["Jobs.example"])
    hosts = {"jobs.example:8": 200, "[::1]:8": 200, "localhost.example": 400, "a@localhost": 400}
    assert {h: visitor.get("wiring", headers={"host": h}).status_code for h in hosts} == hosts


def test_a_change_is_a_post_from_our_own_form_and_never_read_only(visit, queue):
    visitor, reader = visit(), visit(read_only=True)
    for path in (f"{path}?queue=default" for path in CHANGES):
        assert visitor.get(path).status_code == 405
        for refused in (
            visitor.post(path),
            visitor.submit(path, csrf="é"),
            visitor.submit(path, {"origin": "http://localhost:9"}),
            visitor.submit(path, {"sec-fetch-site": "same-site"}),
            reader.submit(path, confirmed="yes"),
        ):
            assert refused.status_code == 403
    assert not queue().inspector.stats().is_paused
    assert 'method="post"' not in reader.get("").text + reader.get("schedules").text
    assert "Paused default" in visitor.submit("queue/pause?queue=default").text
    assert queue().inspector.stats().is_paused
    assert "read-only, so only SELECT" in reader.submit("sql", sql="DROP TABLE jobs").text
    assert ">42<" in reader.submit("sql", sql="SELECT 6 * 7").text


def test_a_token_guards_everything(visit, monkeypatch):
    monkeypatch.setenv("FORJ_DASHBOARD_TOKEN", "open-sesame")
    visitor = visit()
    assert {visitor.get(f"{path}?token=open-sesame").status_code for path in PAGES} == {401}
    assert {visitor.submit(path).status_code for path in [*CHANGES, "sql"]} == {401}
    assert visitor.submit("sign-in", token="wrong é").status_code == 401
    assert visitor.get("", headers={"authorization": "Bearer open-sesame"}).status_code == 200
    page = visitor.submit("sign-in", token="open-sesame")
    assert (page.status_code, page.url.path) == (200, "/a/b/")
    assert "sesame" not in f"{dict(visitor.cookies)}{page.text}"
    assert visitor.submit("sign-out").status_code == 401


def test_off_loopback_it_will_not_start_without_a_token(depot):
    assert "FORJ_DASHBOARD_TOKEN" in depot.app("dashboard", "--host", "0.0.0.0", status=2).stderr


def test_bad_parameters_are_named(visit):
    visitor = visit()
    for path, code, words in [
        ("jobs?status=Faild", 400, "did you mean"),
        ("jobs?queue=nope", 400, "unknown queue"),
        ("jobs?cursor=x", 400, "cursor is damaged"),
        ("jobs?metadata=x", 400, "key=value"),
        ("jobs?tenant=%00", 400, "NUL"),
        ("job", 400, "lacks its parameter"),
        ("job?id=nope", 404, "never dispatched"),
        ("messages?name=nope", 400, "no message queue"),
        ("static/app.py", 404, "no such page"),
    ]:
        page = visitor.get(path)
        assert (page.status_code, words in page.text) == (code, True), path
    assert visitor.submit("bulk/propose?action=forget&all=yes&cause=a").status_code == 400
    assert visitor.submit("sql", sql="x" * 300_000).status_code == 413


def test_a_cursor_that_its_driver_cannot_read_is_refused(visit, fail):
    fail("a")  # a store that does not exist yet reads no cursor
    visitor = visit()
    for streams in (5, {"99": None}, {"0": 5}, {"0": "6a,6b"}, {"0": "[1]"}):
        cursor = walks._encode({"default": streams}, JobFilter())
        page = visitor.get("jobs", params={"cursor": cursor})
        assert (page.status_code, "cursor is damaged" in page.text) == (400, True), streams


def test_an_unreachable_queue_hides_no_other(visit, fail, monkeypatch):
    fail("kept")
    monkeypatch.setattr(store, "_PATIENCE", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("QUEUE_OTHER_URL", f"redis://:hush@127.0.0.1:{deaf.getsockname()[1]}")
        visitor = visit()
        for path in ("", "jobs", "failures", "workers", "limits"):
            some, none = visitor.get(path), visitor.get(f"{path}?queue=other")
            assert (some.status_code, none.status_code) == (200, 503)
            assert "Cannot reach other" in some.text and "cannot be reached" in none.text
            assert "hush" not in some.text + none.text
        assert "kept" in visitor.get("jobs").text


def test_wiring_and_what_is_left_without_handlers_or_the_engine(visit, monkeypatch):
    page = visit().get("wiring").text
    assert "depot.journal:Journal" in page and "list[string]" in page
    monkeypatch.setitem(sys.modules, "depot.wiring.registry", None)
    monkeypatch.setattr(extras, "find_spec", lambda name: name != "datafusion" or None)
    visitor = visit()
    assert {visitor.get(path).status_code for path in PLAIN_PAGES} == {200}
    page = visitor.get("wiring").text
    assert "cannot be imported" in page and "smtp: 5 in any 100ms" in page
    assert "datafusion&gt;=" in visitor.get("sql").text


def test_a_secret_is_masked_on_the_jobs_page_and_in_sql(visit, fail):
    header = Header("order:plain", secrets=(("key",),))
    # "token" is a secret only by the type that the job has now.
    fail("a", header=header, payload=b'{"key": "hush", "token": "hush"}')
    visitor = visit()
    for page in (visitor.get("job?id=a"), visitor.submit("sql", sql="SELECT * FROM jobs")):
        assert "**********" in page.text and "hush" not in page.text


def test_dead_letters_are_masked_and_redriven(visit, manager):
    class Login(BaseModel):
        password: SecretStr

    client, visitor = messages_of(manager.settings), visit()
    client.publish("logins", Login(password="hush"))
    client.nack("logins", [each.ack_id for each in client.receive("logins")], requeue=False)
    page = visitor.get("messages?name=logins").text
    assert "**********" in page and "hush" not in page
    assert "Redrive dead letters?" in visitor.submit("messages/redrive?name=logins").text
    assert (
        "Sent back 1 message"
        in visitor.submit("messages/redrive?name=logins", confirmed="yes").text
    )
    assert client.queue_stats("logins").depth == 1
    client.close()


def test_run_time_schedules_come_in_pages_and_as_text(visit, depot, order):
    for number in range(52):
        job = depot.jobs.order_other if number % 2 else depot.jobs.order_plain
        step = job.step(order(), tenant=f"t{number}")
        depot.jobs.schedules.set(f"<b>{number:02}", forj.Every("1h"), step)
    depot.jobs.schedules.pause("<b>51")
    visitor = visit()

    def shown(**asked):
        page = visitor.get("/schedules", params=asked).text
        assert "<b>0" not in page
        return [int(n) for n in re.findall(r">&lt;b&gt;(\d+)<", page)], page

    numbers, page = shown()
    assert numbers == list(range(50)) and "clock:nightly" in page and "after=%3Cb%3E49" in page
    numbers, page = shown(after="<b>49")
    assert numbers == [50, 51] and "Paused" in page and "Next page" not in page
    assert shown(tenant="t7")[0] == [7]
