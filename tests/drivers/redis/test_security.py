"""TLS and ACL users."""

import asyncio
import re

import pytest

from forj import QueueUnavailable, Status
from forj.core.records import Header
from forj.drivers.protocol.inspection import Everything
from forj.drivers.protocol.jobs import Claim, Lease, Retention
from forj.queues.inline import Inline
from tests.support.certificates import self_signed
from tests.support.projects import REPOSITORY
from tests.support.servers import Sentinel, free_port
from tests.support.waiting import wait_until


@pytest.fixture
def tls(tmp_path):
    """The options of a server that wants a client certificate, and the query that satisfies it."""
    key, certificate = self_signed(tmp_path)
    options = ["--tls-key-file", key, "--tls-cert-file", certificate]
    options += ["--tls-ca-cert-file", certificate]
    return options, f"?ssl_ca_certs={certificate}&ssl_certfile={certificate}&ssl_keyfile={key}"


def test_a_worker_runs_jobs_over_tls(lab, step, use, start, connect, tls):
    (options, query), port = tls, free_port()
    server = start(*options, "--tls-port", str(port))
    use(f"rediss://127.0.0.1:{port}{query}")
    lab.start_without_polling()
    wait_until(server.client.pubsub_channels)
    lab.assert_woken(step())
    with pytest.raises(QueueUnavailable, match=r"certificate that is not trusted.*ssl_ca_certs"):
        connect(f"rediss://127.0.0.1:{port}").counts()


def test_a_reply_of_many_tls_records_is_read_without_blocking(start, connect, tls):
    (options, query), port = tls, free_port()
    start(*options, "--tls-port", str(port))
    queue, payload = connect(f"rediss://127.0.0.1:{port}{query}"), b'"%s"' % (b"x" * 300_000)
    queue.push("a", "b", payload=payload)
    queue.exchange()  # which loads the script

    async def claim():
        reply = queue.driver.send_exchange(queue.name, [], Claim("worker/0", 1, 60_000))
        return await Inline(reply, lambda answer: answer.claimed).answer()

    assert [job.payload for job in asyncio.run(claim())] == [payload]
    assert queue.claim() == ["b"]  # on the same connection, which blocks again


def test_each_way_out_of_a_certificate_error_works(start, connect, tls):
    (options, query), port = tls, free_port()
    start(*options, "--tls-port", str(port))
    authority, client = query[1:].split("&", 1)
    url, misnamed = (f"rediss://{host}:{port}?{client}" for host in ("127.0.0.1", "localhost"))
    for broken, advice in [
        (url, "option ssl_ca_certs; or add ssl_cert_reqs=none"),
        (f"{url}&ssl_cert_reqs=CERT_REQUIRED", "not trusted"),
        (f"{misnamed}&{authority}", "add ssl_check_hostname=false"),
        (f"{url}&{authority}.gone", "cannot be read.*correct ssl_ca_certs"),
    ]:
        with pytest.raises(QueueUnavailable, match=advice):
            connect(broken).counts()
    mended = [f"{url}&{authority}", f"{misnamed}&{authority}&ssl_check_hostname=false"]
    mended += [f"{misnamed}&ssl_cert_reqs={no}" for no in ("none", "CERT_NONE", "ssl.CERT_NONE", 0)]
    for number, each in enumerate(mended):
        queue = connect(each)
        queue.push(str(number))
        assert queue.claim() == [str(number)]


def test_sentinel_over_tls(start, connect, tls):
    (options, query), primary, sentinel = tls, free_port(), free_port()
    start(*options, "--tls-port", str(primary))
    pairs = zip(options[::2], options[1::2], strict=True)
    lines = [f"{name[2:]} {value}" for name, value in pairs]
    start(primary, *lines, f"tls-port {sentinel}", "tls-replication yes", kind=Sentinel)
    queue = connect(f"rediss+sentinel://127.0.0.1:{sentinel}/jobs{query}")
    queue.push("a")
    assert queue.claim() == ["a"]


def test_cluster_over_tls_as_the_documented_user(start, connect, tls):
    (options, query), port = tls, free_port()
    options += ["--cluster-enabled", "yes", "--tls-cluster", "yes"]
    node = start(*options, "--tls-port", str(port), "--cluster-port", str(free_port()))
    node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16_383)
    add_user(node, "required", "on a cluster")
    wait_until(lambda: b"state:ok" in node.client.execute_command("CLUSTER", "INFO"))
    queue = connect(f"rediss+cluster://forj:secret@127.0.0.1:{port}{query}")
    queue.push("a")
    assert queue.claim() == ["a"]


def add_user(server, *purposes):
    """Grant the rules that the manual gives for these purposes, and return the user's URL."""
    manual = (REPOSITORY / "docs/operating/redis.md").read_text()
    rules = [re.search(rf"(?im)^\| {purpose} \| `(.*?)`", manual)[1] for purpose in purposes]
    rules = " ".join(rules).replace("\\|", "|").split()
    server.client.execute_command("ACL", "SETUSER", "forj", "on", ">secret", *rules)
    return f"redis://forj:secret@127.0.0.1:{server.port}/1"


def test_the_documented_acl_allows_every_operation(start, connect):
    server = start()
    queue = connect(add_user(server, "required", "wake-ups", "warnings at start"))
    driver, name = queue.driver, queue.name
    assert "no persistence" in driver.check(name)[0]
    queue.run("done", "succeeded", result=b"1")
    queue.run("broken", "failed")
    assert driver.jobs(name).retry(["broken"]) == queue.claim() == ["broken"]
    assert driver.jobs(name).renew([Lease("broken", queue.tokens["broken"])], 60_000) == ([], [])
    queue.push("unwanted", header=Header("a:b", tenant="t", metadata={"k": "v"}), delay=60_000)
    queue.browse_a_little("t", "done")
    assert queue.pages("limits") == []
    assert driver.jobs(name).cancel(["unwanted"]) == ["unwanted"]
    assert (driver.queues(), len(queue.browse(Everything()))) == ([name], 3)
    wait_until(lambda: driver.jobs(name).trim(Retention(0, 0, 0)))
    assert queue.record("broken").status is Status.Running
    assert server.client.execute_command("ACL", "LOG") == []


def test_a_user_without_channels_info_or_config_gets_its_jobs_run(lab, step, use, start):
    use(add_user(server := start(), "required"))
    server.client.execute_command("ACL", "SETUSER", "forj", "-info", "-wait")
    worker = lab.worker().wait_for("only by polling").wait_for("does not allow INFO")
    assert lab.jobs.step_async.dispatch(step()).result(timeout=30) == "job"
    assert worker.stop() == 0
    assert worker.log.count("only by polling") == 1


@pytest.mark.parametrize("rule", ["-evalsha", "-hget", "resetkeys"])
def test_a_user_who_may_do_too_little_is_told_so(start, connect, rule):
    server = start()
    url = add_user(server, "required")
    server.client.execute_command("ACL", "SETUSER", "forj", rule)
    with pytest.raises(QueueUnavailable, match="extend the user's ACL"):
        connect(url).counts()
