"""Uses the dashboard's forms as a browser with no script would."""

import html
import re

from forj.dashboard import create_app
from tests.dashboard.test_rules import Visitor


def visitor_of(app, base_url="http://localhost/", **options):
    """Each is served by a dashboard of its own, as if by another process."""
    if "token" not in options:
        options["authorize"] = lambda request: True
    return Visitor(create_app(type(app.jobs), **options), base_url=base_url)


def form_of(page, label):
    """The action and the hidden fields of the form whose button has this text or label."""
    for attributes, body in re.findall("<form([^>]*)>(.*?)</form>", page.text, re.DOTALL):
        if re.search(f'(aria-label="|>){re.escape(html.escape(label))}("|</button>)', body):
            action = re.search('action="([^"]*)"', attributes)
            fields = re.findall(r'name="(\w+)" value="([^"]*)"', body)
            address = html.unescape(action[1]) if action else str(page.url)
            return page.url.join(address), {name: html.unescape(text) for name, text in fields}
    raise AssertionError(f"no button {label!r} in {page.text}")


def press(visitor, page, label, **typed):
    action, fields = form_of(page, label)
    return visitor.post(action, data=fields | typed)


def words_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.text)).split())


def health_of(page):
    return re.search('data-health="([^"]*)"', page.text)[1]
