"""The webhook recipe's code, with its own test, and with a real worker and a real receiver."""

import hmac
import json
import sqlite3
import sys
import threading
from collections import defaultdict
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.pages import blocks_of, page_named, python_of
from tests.support.projects import REPOSITORY, TOOLS

PUBLISH = """
    from courier.events import publish
    for number in range(1, 7):
        for tenant in ("acme", "zeta"):
            publish(tenant, 7, {"number": number})
    publish("gone", 7, {"number": 1})
    publish("removed", 7, {"number": 1})
"""


@pytest.fixture
def courier(project):
    project.write({"pyproject.toml": '[project]\nname = "courier"\n', "courier/__init__.py": ""})
    project.env |= {"WEBHOOK_BACKOFF": "10ms", "NO_PROXY": "*", "no_proxy": "*"}
    return project.write({text.split()[1]: text for text in python_of("webhooks.md")}).generate()


@pytest.fixture
def receiver():
    """It refuses the second event that it gets for each tenant, and any that is wrongly signed."""
    received = defaultdict(list)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            tenant, body = self.path[1:], self.rfile.read(int(self.headers["Content-Length"]))
            received[tenant].append(json.loads(body)["event"]["number"])
            status = 503 if len(received[tenant]) == 2 else 410 if tenant == "gone" else 204
            signature = hmac.new(tenant.encode(), body, "sha256").hexdigest()
            self.send_response(status if self.headers["X-Signature"] == signature else 401)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_each_endpoint_gets_its_events_signed_and_in_order(courier, receiver):
    url, received = receiver
    with closing(sqlite3.connect(courier.root / "courier.db")) as database, database:
        database.execute("CREATE TABLE endpoints (tenant, id, url, secret)")
        rows = [(tenant, 7, f"{url}/{tenant}", tenant) for tenant in ("acme", "zeta", "gone")]
        database.executemany("INSERT INTO endpoints VALUES (?, ?, ?, ?)", rows)
    courier.python(PUBLISH)
    (sql,) = (each.text for each in blocks_of(page_named("webhooks.md")) if each.language == "sql")
    behind = json.loads(courier.app("query", sql, "--json").stdout)["rows"]
    assert [(row["wait_key"], row["events"]) for row in behind] == [("endpoint:7", 5)] * 2

    courier.app("worker", "--burst")
    assert received == {"acme": [1, 2, 2, 3, 4, 5, 6], "zeta": [1, 2, 2, 3, 4, 5, 6], "gone": [1]}
    assert len(json.loads(courier.app("queue:failed", "--json").stdout)) == 2


def test_it_passes_its_own_test_and_mypy(courier):
    assert "1 passed" in courier.run(sys.executable, "-m", "pytest", "-q").stdout
    cache = f"--cache-dir={REPOSITORY / '.mypy_cache' / 'webhooks'}"
    options = ("--strict", "--follow-imports=silent", cache)
    courier.run(TOOLS / "mypy", *options, ".", env={"MYPYPATH": str(REPOSITORY)})
