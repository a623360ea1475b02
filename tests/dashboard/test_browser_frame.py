"""What only a browser can show: whether "Live" is true, and how Back, reload and clicks behave."""

import re
import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from forj import Status
from tests.support.postgres import PostgresServer
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until

TOKEN = "a-token-for-this-test-alone"
IMPATIENT = "import forj.queues.store; forj.queues.store._PATIENCE = 0"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "the tests need chromium on PATH; tests/install_servers.sh installs it"
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=program, args=offline))
        browser.close()


@pytest.fixture
def open_page(browser, depot):
    """Starts the dashboard, and signs in. `page.proxy` stands between the browser and it."""
    faults = []
    with ExitStack() as stack:

        def open_page(path="/", **options):
            env = {"FORJ_DASHBOARD_TOKEN": TOKEN}
            server = depot.start_patched(IMPATIENT, "dashboard", "--port", "0", env=env)
            url = re.search(r"http://\S+", server.wait_for("The dashboard is at").log)[0]
            proxy = stack.enter_context(Proxy(urlsplit(url).port))
            page = browser.new_page(base_url=f"http://127.0.0.1:{proxy.port}", **options)
            stack.callback(page.close)
            page.proxy = proxy
            page.on("pageerror", lambda error: faults.append(error))
            page.clock.install()
            page.goto(path)
            page.get_by_label("token").fill(TOKEN)
            page.keyboard.press("Enter")
            expect(button(page, "Sign out")).to_be_visible()
            page.wait_for_load_state()
            return page

        yield open_page
    assert not faults


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def shows(page, text):
    expect(page.locator("body")).to_contain_text(text)
    page.wait_for_load_state()


def becomes(page, state):
    """Moves the page's clock on to each next refresh, until its label says so."""

    def has_come():
        page.clock.fast_forward(3_000)
        return page.locator("#live").get_attribute("data-state") == state

    wait_until(has_come, lambda: f"{state}, not {page.locator('#live').text_content()}")


@on_durable_stores
def test_back_reload_and_a_double_click(open_page, queue):
    page = open_page("/schedules?queue=clock")
    filtered = re.compile(r"/schedules\?queue=clock$")
    expect(page).to_have_url(filtered)

    # The second click comes so late that it finds the next page, and Resume.
    button(page, "Pause clock:nightly").click()
    shows(page, "Paused the schedule")
    button(page, "Resume clock:nightly").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)

    button(page, "Run now clock:nightly").click()
    shows(page, "Run now?")
    page.reload()
    button(page, "Run now clock:nightly").click()
    shows(page, "Run now?")
    button(page, "Run now").dblclick()
    shows(page, "Dispatched clock:nightly")
    for move in (page.reload, page.go_back, page.go_back, page.go_forward, page.reload):
        move()
        expect(button(page, "Resume clock:nightly")).to_be_visible()
        expect(page).to_have_url(filtered)
    assert queue("clock").counts() == {Status.Waiting: 1}

    button(page, "Sign out").click()
    shows(page, "You are signed out")
    page.go_back()
    expect(page.get_by_label("token")).to_be_visible()


def test_back_and_reload_after_a_query(open_page):
    page = open_page("/sql")
    for sql, answer in (("SELECT 6 * 7", "42"), (f"SELECT length('{'x' * 70_000}')", "70000")):
        page.get_by_label("Query").fill(sql)
        button(page, "Run").click()
        expect(page.get_by_role("cell")).to_have_text(answer)
        page.reload()
        expect(page.get_by_role("cell")).to_have_text(answer)
    page.go_back()
    expect(page.get_by_role("cell")).to_have_text("42")
    expect(page.get_by_label("Query")).to_have_value("SELECT 6 * 7")


def test_live_is_true_under_a_selection_and_on_a_silent_connection(open_page, queue):
    queue().push("a")
    page = open_page()
    live = page.locator("#live")
    expect(live).to_have_text("Live")
    page.get_by_role("heading", name="Overview").select_text()
    queue().push("b")
    page.clock.fast_forward(120_000)
    expect(live).to_have_text("Held, 2m old")
    page.evaluate("getSelection().removeAllRanges()")
    shows(page, "Waiting 2")
    expect(live).to_have_text("Live")

    page.proxy.go_silent()
    becomes(page, "No answer")
    expect(live).to_contain_text("s old")
    becomes(page, "Offline")  # it has given that request up
    page.proxy.resume()
    page.proxy.cut()
    becomes(page, "Live")


def test_a_postgres_outage(depot, open_page, monkeypatch):
    with PostgresServer() as server:
        monkeypatch.setenv("QUEUE_OTHER_URL", server.url)
        for name in ("default", "other"):
            depot.queue(name).jobs.set_paused("idle", True)
        page = open_page("/workers")
        shows(page, "No worker is running")
        server.kill()
        becomes(page, "Partial")
        shows(page, "Unknown for other")
        page.goto("/?queue=other")
        expect(page.locator("#live")).to_have_text("Offline")
        server.start()
        becomes(page, "Live")
        expect(button(page, "Pause other")).to_be_visible()


def test_a_change_on_a_hung_store_may_have_taken_effect(depot, open_page, tmp_path, monkeypatch):
    with RedisServer(tmp_path / "redis") as server:
        monkeypatch.setenv("QUEUE_URL", f"{server.url}?socket_timeout=0.3")
        page = open_page("/?queue=other")
        page.locator("#live").click()
        server.freeze()
        button(page, "Pause other").click()
        shows(page, "The change may have taken effect")
        server.thaw()
        page.reload()
        shows(page, "Last hour")
        expect(page).to_have_url(re.compile(r"/\?queue=other$"))


def test_on_a_phone_queues_come_first_and_times_are_exact(open_page):
    page = open_page(viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True)
    table, chart = (page.locator(each).first.bounding_box() for each in ("table", ".halves"))
    assert table["y"] < chart["y"]
    page.goto("/schedules")
    exact = page.locator("time").first.evaluate("time => getComputedStyle(time, '::after').content")
    assert re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC", exact)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
