"""A workflow's page: its steps, and the form that sends a signal."""

import html
import re

from forj.dashboard import create_app
from tests.dashboard.test_rules import Visitor
from tests.dashboard.test_tenants import text_of
from tests.ops.test_timelines import shown, waiting


def visit(mill, **options):
    app = create_app(type(mill.jobs), authorize=lambda request: True, **options)
    return Visitor(app, base_url="http://localhost/")


def test_a_signal_is_checked_confirmed_and_sent_once(mill):
    mill.worker()
    votes, visitor = mill.jobs.flows_votes.dispatch(2), visit(mill)
    waiting(mill, votes, "approval")
    page = visitor.get(f"job?id={votes.id}")
    assert 'It waits for the signal "approval"' in text_of(page)
    assert not re.search(r"in \d{5}d", page.text + visitor.get("jobs?status=Scheduled").text)
    assert "/job/signal" not in visit(mill, read_only=True).get(f"job?id={votes.id}").text

    action = html.unescape(re.search(r'action="(/job/signal[^"]*)', page.text)[1])
    assert visitor.submit(action, value='{"by": 1}').status_code == 400
    question = visitor.submit(action, value='{"by": "<b>\\"ops"}').text
    assert shown(mill, votes)["steps"][0]["status"] == "Pending" and "<b>\\" not in question
    fields = re.findall(r'name="(value|signal_id)" value="([^"]*)', question)
    answer = {name: html.unescape(value) for name, value in fields} | {"confirmed": "yes"}
    assert "Sent the signal" in visitor.submit(action, **answer).text
    assert "sent already" in visitor.submit(action, **answer).text
    visitor.submit(action, value='{"by": "second"}', confirmed="yes")
    assert votes.result(30) == ['<b>"ops', "second"]
    assert "/job/signal" not in visitor.get(f"job?id={votes.id}").text


def test_links_lead_to_every_member_and_back(mill):
    wide, visitor = mill.jobs.flows_wide.dispatch(101), visit(mill)
    mill.burst()

    def follow(page, label):
        link = re.findall(rf'href="([^"]*)">{label}</a>', page.text)[-1]
        return visitor.get(html.unescape(link))

    members = follow(visitor.get(f"job?id={wide.id}"), "All 101 members")
    assert "101 members, page 1 of 2" in text_of(members)
    step = follow(follow(members, "Next"), "steps:double(?=</a></span>)")
    assert "Result200" in text_of(step).replace(" ", "")
    assert "101 of 101 succeeded" in text_of(follow(step, wide.id))
    assert visitor.get(f"job?id={wide.id}&page=9").status_code == 400
