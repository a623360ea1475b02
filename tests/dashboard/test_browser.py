"""The real command, in one session of a real browser."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from forj import Status
from forj.core.records import Header

TOKEN = "a-token-for-this-test-alone"
HOSTILE = "</pre>\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"


@pytest.fixture
def page(depot):
    server = depot.start("dashboard", "--port", "0", env={"FORJ_DASHBOARD_TOKEN": TOKEN})
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "the tests need chromium on PATH; tests/install_servers.sh installs it"
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=offline)
        url = re.search(r"http://\S+", server.wait_for("The dashboard is at").log)[0]
        page, faults = browser.new_page(base_url=url), []
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.clock.install()
        expect.set_options(timeout=30_000)
        yield page
        browser.close()
    assert not faults
    assert TOKEN not in server.log and "Traceback" not in server.log


def test_the_main_flows(page, queue, fail):
    def press(name, role="button"):
        page.get_by_role(role, name=name, exact=True).first.press("Enter")

    def shows(text):
        expect(page.locator("body")).to_contain_text(text)
        # The text is there before the script, which the shortcuts and the refresh need.
        page.wait_for_load_state()

    odd_id = f"../{HOSTILE}?#"
    header = Header("order:plain", tenant=HOSTILE, metadata={"k": HOSTILE})
    fail(odd_id, error=HOSTILE, header=header, payload=json.dumps([HOSTILE, "\ud800"]).encode())
    fail("a", "b", on="other")

    page.goto("/")
    page.get_by_label("token").fill(TOKEN)
    page.keyboard.press("Enter")
    shows("Last hour")
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()
    press("Pause clock")
    shows("Paused clock")

    # It refreshes by itself, and keeps focus and scroll.
    page.set_viewport_size({"width": 360, "height": 500})
    (resume := page.get_by_role("button", name="Resume clock")).focus()
    scrolled = page.evaluate("scrollY")
    queue("clock").push(*map(str, range(77)), delay=10**7)
    page.clock.fast_forward(3_000)
    expect(page.locator(".tiles")).to_contain_text("Scheduled 77")
    expect(resume).to_be_focused()
    assert page.evaluate("scrollY") == scrolled > 0

    # It outlasts an outage, and gives the focus back.
    page.route("**/", lambda route: route.fulfill(status=503, body="<main id=main>Away</main>"))
    page.clock.fast_forward(3_000)
    shows("Away")
    shows("Offline")
    page.unroute("**/")
    page.clock.fast_forward(3_000)
    expect(resume).to_be_focused()
    page.keyboard.press("Enter")
    shows("Resumed clock")

    page.keyboard.press("/")
    page.keyboard.insert_text(odd_id)
    page.keyboard.press("Enter")
    expect(page.locator(".error")).to_have_text(HOSTILE)
    shows(json.dumps(HOSTILE))
    for path in (page.url, "/", "/jobs?status=Failed", "/failures", "/wiring", "/sql"):
        page.goto(path)
        expect(page.locator("main img, main script")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    page.get_by_label("Query").fill("SELECT error FROM jobs WHERE tenant IS NOT NULL")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("cell")).to_have_text(HOSTILE)

    page.goto("/jobs?status=Scheduled")
    press("Next page", "link")
    shows("27 jobs")
    page.goto("/jobs")
    page.get_by_label("Tenant").fill(HOSTILE)
    press("Filter")
    shows("1 job,")
    press("order:plain", "link")
    press("Retry")
    shows("Retried the job")
    press("Cancel")
    press("Cancel job")
    shows("Cancelled.")
    assert queue().record(odd_id).status is Status.Cancelled

    press("Failures", "link")
    press("Forget order:plain")
    shows("Forget 2 jobs?")
    assert queue("other").counts() == {Status.Failed: 2}
    press("Forget 2 jobs")
    shows("Forgot 2 jobs")
    press("Back to the list", "link")
    shows("No failed jobs")
