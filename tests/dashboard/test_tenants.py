"""What the pages say of waiting jobs, order, expiry and paused tenants."""

import html
import re

import pytest

from forj.dashboard import create_app
from tests.dashboard.test_rules import Visitor
from tests.drivers.queue import AWKWARD, QueueUnderTest


@pytest.fixture
def visitor(clock, saas):
    app = create_app(type(saas.jobs), authorize=lambda request: True)
    return Visitor(app, base_url="http://localhost/")


def text_of(page):
    assert page.status_code == 200
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page.text)).split())


def test_a_halted_key_and_an_expired_job(saas, visitor, clock):
    queue = QueueUnderTest(*saas.driver())
    failed, held = (saas.jobs.ledger_post.dispatch(label) for label in "ab")
    for tenant in "abc":
        saas.jobs.partner_call.dispatch("a", tenant=tenant)
    queue.claim()
    queue.settle(failed.id, "failed")
    late = saas.jobs.codes_send.dispatch("late")
    assert "Unless it starts, it expires in" in text_of(visitor.get(f"job?id={late.id}"))
    clock.advance(600_000)
    queue.exchange()
    shown = text_of(visitor.get(f"job?id={late.id}"))
    assert re.search("Expired .*it expired before", shown) and "Attempt 1" not in shown

    page = visitor.get(f"job?id={held.id}")
    assert 'The ordered key "ledger" is halted' in text_of(page) and f"id={failed.id}" in page.text
    limits = text_of(visitor.get("limits"))
    assert "ledger Halted" in limits and "1 at once, in order" in limits
    assert "All, together 2 per 1h" in limits
    for shown in (limits, text_of(visitor.get("wiring"))):
        assert "partner: 2 in any 1h, for all tenants together" in shown
        assert "by document, until 5s of quiet, or 1m" in shown
        assert "10m after it falls due" in shown


def test_a_tenant_is_paused_and_resumed_by_the_buttons(saas, visitor):
    def press(page, verb):
        action = re.search(f'action="(/tenant/{verb}[?][^"]+)"', page.text)[1]
        return visitor.submit(html.unescape(action))

    def paused():
        return saas.queue().inspector.stats().paused_tenants

    job = f"job?id={saas.jobs.work_fair.dispatch('a', tenant=AWKWARD).id}"
    overview = press(visitor.get(job), "pause")
    assert paused() == [AWKWARD] and "Paused tenants" in overview.text
    assert "Its tenant is paused" in visitor.get(job).text
    assert "Paused tenants" not in press(overview, "resume").text
    assert visitor.submit("tenant/pause", queue="default", tenant="").status_code == 400
    assert "<b>x" not in visitor.submit("tenant/pause", queue="default", tenant="<b>x").text
    assert paused() == ["<b>x"]
