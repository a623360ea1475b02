"""A Redis that is full, that evicts, or that has lost keys."""

import asyncio
import json
import random

import pytest

import forj
from forj import QueueUnavailable, Status
from forj.core.records import Header
from forj.drivers.protocol.inspection import Everything, Latest
from forj.drivers.protocol.jobs import Retention
from forj.messages import SyncMessages
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.waiting import wait_until

PREFIX = "forj:{shop.emails}:"


def test_a_server_that_evicts_is_refused_until_it_is_mended(lab, step, use, start):
    from lab.wiring import Jobs

    use((server := start("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")).url)
    for dispatch in [
        lambda: lab.jobs.step_async.dispatch(step()),
        lambda: asyncio.run(Jobs().step_async.dispatch(step())),
        lambda: SyncMessages(server.url, "lab").publish("orders", 1),
    ]:
        with pytest.raises(forj.ConfigError, match="maxmemory-policy allkeys-lru"):
            dispatch()
    assert "set maxmemory-policy to noeviction" in lab.app("worker", status=2).stderr
    lab.app("queue:list")

    server.client.config_set("maxmemory-policy", "volatile-lru")
    assert "eviction" not in lab.burst().stderr

    def is_refused():
        try:
            return not lab.jobs.step_async.dispatch(step())
        except forj.ConfigError:
            return True

    wait_until(lambda: not is_refused())
    server.client.config_set("maxmemory-policy", "allkeys-random")
    wait_until(is_refused)


def test_finished_jobs_make_room_oldest_first_in_any_queue(connect, start):
    server = start("--maxmemory", "12mb")
    old, new, payload = connect(server.url, "other.old"), connect(server.url), b"x" * 100_000
    old.run("failed", "failed")
    for queue, count in [(old, 50), (new, 200)]:
        for number in range(count):
            queue.push(str(number), header=Header("a:b", nonce="first"), payload=payload)
            queue.settle(*queue.claim(), "succeeded")
    assert old.counts() == {Status.Failed: 1}
    kept = sorted(
        int(row.id) for row in new.inspector.browse(Latest("succeeded"), (), None, 200).items
    )
    assert kept == list(range(200 - len(kept), 200))
    assert 50 < len(kept) < 120
    assert old.push("0", header=Header("a:b", nonce="second"))[0].header.nonce == "first"


def fill(queue):
    """Returns the ids that have yet to succeed."""
    tenant = Header("a:b", tenant=AWKWARD, metadata={"k": "v"})
    queue.run("done", "succeeded", result=b"1")
    queue.run("failed", "failed")
    queue.push("relayed", controls="relay=0")
    queue.settle(*queue.claim(), "succeeded")
    queue.push("holder", "parked", controls="c//key=1", header=tenant)
    queue.push("paced", "slowed", controls="r/200//key=1")
    queue.push("first", controls="u/key=0")
    running = queue.claim(lease=300)
    queue.push("successor", controls="u/key=0")
    queue.push("delayed", delay=300, header=tenant)
    queue.push(*(plain := [f"plain {n}" for n in range(300)]))
    return {*running, "parked", "slowed", "successor", "delayed", *plain}


def drain(queue):
    """As a worker does. Returns the ids that ran."""
    ran = set()

    def step():
        try:
            queue.jobs.trim(Retention(HOUR, 1_000, HOUR))
            queue.jobs.take_tasks([], 10, 0)
            for job_id in queue.claim():
                queue.settle(job_id, "succeeded")
                ran.add(job_id)
        except QueueUnavailable:
            return False
        return queue.counts().keys() <= {Status.Succeeded, Status.Failed}

    wait_until(step, queue.counts)
    return ran


KEYS = (
    "meta jobs bodies results notes waiting delayed running parked succeeded failed waiters slots "
)
KEYS += "timers starts chores relays tenants newest due labels labelled failures failure_of"


@pytest.mark.parametrize("lost", KEYS.split())
def test_a_queue_that_has_lost_a_key_accounts_for_every_job(connect, redis_server, lost):
    queue = connect(redis_server.url)
    unfinished = fill(queue)
    assert redis_server.client.delete(PREFIX + lost)
    ran = drain(queue)
    if lost == "bodies":
        assert ran == set()
        assert all("lost the payload" in queue.record(id).error for id in unfinished)
    else:
        assert ran == unfinished
    assert sum(cause.jobs for cause in queue.pages("causes")) == queue.counts()[Status.Failed]
    tenants = dict(queue.pages("tenants", None))
    assert tenants == {AWKWARD: {Status.Failed if lost == "bodies" else Status.Succeeded: 3}}


@pytest.mark.parametrize("seed", range(12))
def test_a_queue_that_goes_on_losing_keys_is_never_wedged(connect, redis_server, seed):
    queue, client = connect(redis_server.url), redis_server.client
    fill(queue)
    client.delete(*random.Random(seed).sample([PREFIX + name for name in KEYS.split()], 8))
    queue.push("new", controls="c//key=1")
    assert "new" in drain(queue)
    assert queue.push("again", controls="u/key=0") == {}
    assert drain(queue) == {"again"}


def test_a_repair_that_is_killed_is_finished_by_whoever_comes_next(connect, redis_server):
    queue = connect(redis_server.url)
    unfinished = fill(queue)
    redis_server.client.delete(PREFIX + "jobs")
    for _ in range(5):
        assert queue.driver.server.run("repair", PREFIX + "meta", ()) == 0
    assert connect(redis_server.url).push("new") == {}
    assert drain(queue) == unfinished | {"new"}


@pytest.mark.parametrize("command", [["queue:list"], ["queue:purge", "default", "--force"], []])
def test_commands_and_workers_report_the_damage_and_go_on(lab, step, use, redis_server, command):
    use(redis_server.url)
    handles = lab.jobs.step_async.dispatch_many([step()] * 1_500)
    redis_server.client.delete("forj:{lab.default}:bodies", "forj:{lab.default}:jobs")
    said = lab.app(*command or ["worker", "--burst"]).stderr
    assert "0 job(s) were restored, and 1500 had lost their payload" in said
    assert json.loads(lab.app("queue:list", "-q", "default", "--json").stdout)[0]["failed"] == 1_500
    with pytest.raises(forj.JobFailed, match="Redis lost the payload"):
        handles[0].result(timeout=0)


@pytest.mark.parametrize("controls", ["", "u/key=0", f"u/key={HOUR},c//key=1"])
@pytest.mark.parametrize("fault", ["acl", "type"])
def test_a_push_that_fails_halfway_leaves_nothing(connect, start, fault, controls):
    server = start()
    queue, header = connect(server.url), Header("a:b", tenant="t" if controls else None)
    if fault == "acl":
        server.client.execute_command("ACL", "SETUSER", "default", "-zadd")
    else:
        server.client.set(PREFIX + "waiting", "text")
    with pytest.raises(QueueUnavailable, match=r"ACL|WRONGTYPE"):
        queue.push("a", controls=controls, header=header)
    server.client.execute_command("ACL", "SETUSER", "default", "+zadd")
    server.client.delete(PREFIX + "waiting")
    assert (queue.record("a"), queue.push("a", controls=controls), queue.claim()) == (
        None,
        {},
        ["a"],
    )


def test_finished_batches_and_chains_leave_nothing_that_cannot_make_room(lab, step, use, start):
    use((server := start()).url)
    jobs, large = lab.jobs, step(label="x" * 100_000)
    for _ in range(20):
        member, follow_up = jobs.nothing_much.step(), jobs.step_async.step(large)
        jobs.batch([member], then=follow_up, on_failure=follow_up).dispatch()
        jobs.chain(member).then(jobs.nothing_much).dispatch()
    jobs.chain(member).then(jobs.nothing_much).dispatch().cancel()
    lab.burst("--log-level", "warning")
    keys = [f"forj:{{lab.{queue}}}:meta" for queue in ("default", "brief")]
    while any(lab.driver()[0].server.run("make_room", key, [0]) for key in keys):
        for key in keys:
            lab.driver()[0].server.run("make_room", key, [2**30])
    notes = [name for key in keys for name in server.client.hkeys(key.replace("meta", "notes"))]
    assert not [name for name in notes if name.startswith(b"sent/") or name.endswith(b"/steps")]


def test_no_result_is_given_up_where_that_could_not_make_room(connect, start):
    queue = connect((server := start()).url)
    queue.run("done", "succeeded")
    server.client.set("someone else's", b"x" * 20_000_000)
    server.client.config_set("maxmemory", "8mb")
    with pytest.raises(QueueUnavailable, match="is full"):
        queue.push("new")
    assert queue.counts() == {Status.Succeeded: 1}


def test_a_batch_whose_record_is_lost_is_reported(lab, step, use, redis_server):
    use(redis_server.url)
    lab.jobs.batch([lab.jobs.step_async.step(step())]).dispatch()
    redis_server.client.delete("forj:{lab.default}:notes")
    assert "the batch's record has expired or been lost" in lab.burst().stderr


def test_a_repair_does_not_decide_a_queues_format(connect, redis_server):
    queue = connect(redis_server.url)
    queue.push("a", header=Header("a:b", tenant="t"))
    redis_server.client.delete(PREFIX + "meta", PREFIX + "waiting")
    assert queue.counts() == {Status.Waiting: 1}
    assert queue.driver.format_status([queue.name]).stamp is None


@pytest.mark.parametrize("also", [(), ("meta",)])
def test_a_stamp_never_brings_a_job_that_has_moved_back(connect, redis_server, also):
    queue = connect(redis_server.url)
    queue.push("cancelled", "new")
    queue.jobs.cancel(["cancelled"])
    assert redis_server.client.hkeys(PREFIX + "jobs") == [b"cancelled"]
    redis_server.client.delete(*(PREFIX + name for name in ("jobs", "cancelled", *also)))
    assert queue.counts() == {Status.Failed: 1, Status.Waiting: 1}
    assert queue.claim() == ["new"]


def test_a_walk_meets_new_jobs_that_move_while_it_goes_on(connect, redis_server):
    queue, seen, cursor = connect(redis_server.url), set(), None
    queue.push(*(ids := set(map(str, range(600)))))
    while True:
        rows, cursor, _ = queue.inspector.browse(Everything(), (), cursor, 50)
        seen.update(row.id for row in rows)
        queue.claim(40)
        if cursor is None:
            break
    assert seen == ids
