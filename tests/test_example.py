"""The example shop really does its work."""

import email
import email.policy
import gzip
import json
import re
import shutil

import httpx
import pytest

from tests.support.projects import REPOSITORY, TOOLS
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


@pytest.fixture
def example(project):
    ignored = shutil.ignore_patterns("var", ".*")
    shutil.copytree(REPOSITORY / "app_example", project.root, ignore=ignored, dirs_exist_ok=True)
    return project


@on_durable_stores
def test_a_report_is_written_and_mailed(example, store_url):
    example.env["QUEUE_URL"] = store_url
    example.worker()
    request = json.dumps({"month": "2026-03", "email": "owner@example.com"})
    waited = example.app("job:dispatch", "reports:generate", "--payload", request, "--wait")
    report = json.loads(waited.stdout.splitlines()[1])
    assert (report["products"], report["revenue_cents"]) == (2, 15_600)

    example.app("worker", "--burst")
    (mail,) = (example.root / "var/outbox").glob("*.eml")
    message = email.message_from_bytes(mail.read_bytes(), policy=email.policy.default)
    (attachment,) = message.iter_attachments()
    rows = ["product,quantity,cents", "Cup,6,5400", "Teapot,3,10200"]
    assert (message["To"], attachment.get_content().splitlines()) == ("owner@example.com", rows)


def test_the_nightly_job_chains_a_report_to_its_archive(example):
    example.app("job:dispatch", "reports:nightly")
    example.app("worker", "--burst")
    (archive,) = (example.root / "var/reports").glob("*.csv.gz")
    assert gzip.decompress(archive.read_bytes()).startswith(b"product,quantity,cents")
    assert "0 3 * * * (Europe/Berlin)" in example.app("schedule:list").stdout


def test_an_order_is_charged_and_then_approved_from_the_shell(example):
    order = json.dumps({"product": "Cup", "quantity": 2, "cents": 1_800})
    id = example.app("job:dispatch", "orders:fulfil", "--payload", order).stdout.strip()
    example.app("worker", "--burst")
    assert 'it waits for the signal "approval"' in example.app("job:show", id).stdout
    example.app("job:signal", id, "approval", '{"by": "ops"}')
    example.app("worker", "--burst")
    assert (
        json.loads(example.app("job:show", id, "--json").stdout)["result"]["approved_by"] == "ops"
    )


def test_its_own_tests_pass_and_touch_no_real_store(example):
    assert re.search(r"^\d+ passed in ", example.run(TOOLS / "pytest", "-q").stdout, re.MULTILINE)
    assert not [*example.root.glob("var"), *example.root.glob(".forj/*.db")]


def test_the_harness_is_typed(example):
    mistakes = """
        from shop.wiring.testing import harness

        with harness(mailer="not a mailer") as test:
            test.dispatched(test.jobs.emails_welcome)[0].month
            test.dispatched(test.sync_jobs.reports_generate)[0].user_id
            test.fake(test.jobs.payments_charge).returns("not a charge")
            test.fake(test.jobs.payments_refund).calls(lambda charge: print(charge.product))
        harness(mialer=None)
    """
    example.write({"mistakes.py": mistakes})
    cache = f"--cache-dir={REPOSITORY / '.mypy_cache' / 'example'}"
    command = TOOLS / "mypy", "--strict", cache, "tests", "mistakes.py"
    report = example.run(*command, env={"MYPYPATH": str(REPOSITORY)}, status=1).stdout
    lines = re.findall(r"^(\S+): error: ", report, re.MULTILINE)
    assert lines == [f"mistakes.py:{line}" for line in (3, 4, 5, 6, 7, 8)], report


def test_run_hosts_the_sign_up_endpoint_beside_the_workers(example):
    shop = example.start("run", env={"SHOP_PORT": "0"}).wait_for("/signup")
    url, port = re.search(r"(http://127\.0\.0\.1:(\d+)/signup)", shop.log).group(1, 2)
    with httpx.Client(trust_env=False) as client:
        answer = client.post(url, json={"email": "new@example.com"})
        assert (answer.status_code, answer.json()) == (201, {"user_id": 1})
        mail = example.root / "var/outbox/welcome_1.eml"
        wait_until(lambda: mail.exists() and b"To: new@example.com" in mail.read_bytes())

        second = example.app("run", env={"SHOP_PORT": port}, status=1)
        assert "Address already in use" in second.stderr
        assert shop.stop() == 0  # though the client keeps its connection open
    assert "Traceback" not in shop.log


def test_the_demo_shows_a_success_a_retry_and_a_permanent_failure(example):
    demo = example.run("sh", "demo.sh", env={"PATH": f"{TOOLS}:/usr/bin:/bin"})
    assert "emails:welcome succeeded: queue=emails attempt=1/4" in demo.stderr
    assert "emails:welcome will retry in" in demo.stderr
    assert "emails:welcome succeeded: queue=emails attempt=2/4" in demo.stderr
    assert "emails:welcome failed: queue=emails attempt=1/4" in demo.stderr
    assert "./bin/app worker --queue emails" in demo.stdout
    assert (demo.stdout + demo.stderr).count("local to this host") == 1
    assert len(list((example.root / "var/demo/outbox").glob("*.eml"))) == 3
