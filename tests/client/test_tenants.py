"""Turns, order, debounce, expiry and shared limits, from both clients through real workers."""

import asyncio
import inspect
import json
import signal

import psycopg
import pytest

import forj
from forj import Status
from forj.ops.queues import describe_queue
from tests.support.stores import on_durable_stores, on_stores
from tests.support.waiting import wait_until
from tests.worker.telemetry.test_metrics import Port

EXPIRED = "it expired before a worker could start it"


@pytest.fixture
def dispatch(saas):
    """Dispatches through each client in turn, and returns a blocking handle and `duplicate`."""
    from saas.wiring import Jobs

    clients = [saas.jobs, Jobs()]

    def dispatch(attribute, *arguments, **options):
        clients.reverse()
        sent = getattr(clients[0], attribute).dispatch(*arguments, **options)
        sent = asyncio.run(sent) if inspect.iscoroutine(sent) else sent
        handle = getattr(saas.jobs, attribute).handle(sent.id)
        handle.duplicate = sent.duplicate
        return handle

    return dispatch


@on_durable_stores
def test_a_quiet_tenant_waits_for_one_job_of_each_busy_one_unless_turns_are_off(saas, dispatch):
    for job in ("work_fair", "work_fifo"):
        for tenant in ("noisy", None):
            getattr(saas.jobs, job).dispatch_many([f"{job} {tenant}"] * 40, tenant=tenant)
        dispatch(job, f"{job} quiet", tenant="quiet")
        dispatch(job, f"{job} calm", tenant="calm")
    saas.burst("-c", "1")
    fair, fifo = ([n[10:] for n in saas.journal() if kind in n] for kind in ("fair", "fifo"))
    assert sorted(fair[:4]) == ["None", "calm", "noisy", "quiet"]
    assert fifo == ["noisy"] * 40 + ["None"] * 40 + ["quiet", "calm"]


@on_durable_stores
def test_an_order_outlasts_a_retry_and_a_crash_and_delays_no_other_key(saas, dispatch):
    labels = ["1", "2 flaky", "3 gated", "4", "5"]
    handles = [
        dispatch("hooks_send", 7, label, tenant="acme", priority=90 - n)
        for n, label in enumerate(labels)
    ]
    doomed = saas.worker(env={"QUEUE_LEASE": "1s"})
    saas.wait_for_note("3 gated")
    assert dispatch("hooks_send", 8, "other key", tenant="acme").result(30)
    assert dispatch("hooks_send", 7, "other tenant", tenant="zeta").result(30)
    doomed.send(signal.SIGKILL)
    saas.open_gate("3 gated")
    saas.burst()
    runs = [label for label in saas.journal() if label in labels]
    assert runs == ["1", "2 flaky", "2 flaky", "3 gated", "3 gated", "4", "5"]
    assert saas.outcomes(handles[-1]) == [(1, "succeeded")]


@on_durable_stores
def test_a_burst_leaves_what_is_halted_or_paused_until_an_operator_acts(saas, dispatch):
    heads = {t: dispatch("ledger_post", f"{t} broken", tenant=t) for t in ("retry", "forget")}
    heads["cancel"] = dispatch("ledger_post", "never", tenant="cancel", delay="1h")
    for tenant in (*heads, "paused"):
        dispatch("ledger_post", f"{tenant} next", tenant=tenant)
    saas.app("queue:pause", "--tenant", "paused")
    saas.burst()
    assert sorted(saas.journal()) == ["forget broken", "retry broken"]
    assert saas.counts() == {Status.Failed: 2, Status.Waiting: 4, Status.Scheduled: 1}
    assert not describe_queue(saas.queue())["is_unattended"]

    saas.open_gate("retry broken")
    saas.app("queue:retry", heads["retry"].id)
    saas.app("queue:forget", heads["forget"].id)
    assert heads["cancel"].cancel()
    saas.app("queue:resume", "default", "--tenant", "paused")
    saas.burst()
    runs = saas.journal()[2:]
    assert sorted(runs) == sorted([*(f"{t} next" for t in (*heads, "paused")), "retry broken"])
    assert runs.index("retry broken") < runs.index("retry next")


@on_durable_stores
def test_the_latest_payload_runs_and_every_handle_leads_to_its_run(saas, dispatch, monkeypatch):
    monkeypatch.setenv("QUIET", "50ms")
    burst = [dispatch("search_reindex", 7, label) for label in ("a", "b", "c gated")]
    others = [dispatch("search_reindex", 8, "d"), dispatch("search_reindex", 7, "e", tenant="zeta")]
    assert [each.duplicate for each in burst + others] == [False, True, True, False, False]
    saas.worker()
    saas.wait_for_note("c gated")
    during = [dispatch("search_reindex", 7, label) for label in "fg"]
    wait_until(lambda: saas.show(during[0])["waiting"]["reason"] == "debounced")
    saas.open_gate("c gated")
    results = [each.result(30) for each in burst + others + during]
    assert results == ["c gated"] * 3 + [*"degg"]
    assert sorted(saas.journal()) == ["c gated", *"deg"]


@on_stores("postgres")
@pytest.mark.parametrize("commits", [True, False])
def test_debounce_and_order_follow_a_transaction(saas, store_url, monkeypatch, commits):
    monkeypatch.setenv("QUIET", "1ms")
    reindex, send = saas.jobs.search_reindex, saas.jobs.hooks_send
    before = reindex.dispatch(7, "before")
    with psycopg.connect(store_url) as connection:
        inside = reindex.dispatch(7, "inside", connection=connection)
        assert (inside.id, inside.duplicate) == (before.id, True)
        for label in ("1 flaky", "2"):
            send.dispatch(7, label, connection=connection)
        saas.worker()
        send.dispatch(7, "outside").result(30)
        assert saas.journal() == ["outside"]
        connection.commit() if commits else connection.rollback()
    send.dispatch(7, "3").result(30)
    assert inside.result(30) == ("inside" if commits else "before")
    sent = [label for label in saas.journal() if label[0].isdigit()]
    assert sent == (["1 flaky", "1 flaky", "2", "3"] if commits else ["3"])


def test_a_debounced_job_takes_no_time_or_id_and_its_steps_are_not_merged(saas):
    job = saas.jobs.search_reindex
    for option in ({"delay": 1}, {"id": "mine"}):
        with pytest.raises(forj.InvalidOption, match="is debounced"):
            job.dispatch(7, "a", **option)
    saas.jobs.batch([job.step(7, label) for label in "ab"]).dispatch()
    saas.burst()
    assert sorted(saas.journal()) == ["a", "b"]


@on_durable_stores
def test_expiry_is_the_reason_wherever_one_looks(saas, dispatch, monkeypatch):
    monkeypatch.setenv("CODE_LIFE", "1ms")
    late = dispatch("codes_send", "late", tenant="acme")
    first = dispatch("ledger_post", "first", expires="1ms")
    following = dispatch("ledger_post", "following")
    in_time = dispatch("codes_send", "in time", expires="1h")
    port = Port()
    worker = saas.worker("--log-format", "json", *port.flags)
    assert (in_time.result(30), following.result(30)) == ("in time", "following")
    for handle in (late, first):
        with pytest.raises(forj.JobCancelled, match=EXPIRED):
            handle.result(30)
    port.wait_for("forj_expired_total", 1, queue="default", job_name="codes:send")
    port.wait_for("forj_expired_total", 2)
    saas.wait_for_note(f"codes:send late cancelled JobCancelled({EXPIRED!r})")
    worker.stop()
    (line,) = (json.loads(line) for line in worker.log.splitlines() if late.id in line)
    assert (line["job"], line["tenant"], line["outcome"]) == ("codes:send", "acme", "expired")
    shown = saas.show(late)
    assert (shown["status"], shown["error"], shown["attempts"]) == ("Cancelled", EXPIRED, [])
    assert shown["expired_at"] and "late" not in saas.journal()
    sql = "SELECT id FROM jobs WHERE has_expired AND id NOT IN (SELECT job_id FROM attempts)"
    assert {row["id"] for row in saas.jobs.sql(sql).rows} == {late.id, first.id}


@on_durable_stores
def test_a_shared_rate_counts_all_tenants_together(saas, dispatch):
    handles = [dispatch("partner_call", tenant, tenant=tenant) for tenant in "abcd"]
    saas.worker()
    wait_until(lambda: saas.counts() == {Status.Succeeded: 2, Status.Waiting: 2})
    waits = [saas.show(each)["waiting"] for each in handles if each.status() is Status.Waiting]
    assert [(each["reason"], each["is_shared"]) for each in waits] == [("rate", True)] * 2


@on_durable_stores
def test_raising_a_limit_starts_the_oldest_waiters(saas, dispatch):
    for number in range(5):
        dispatch("work_seated", f"{number} gated")
    saas.worker()
    wait_until(lambda: len(saas.journal()) == 2)
    saas.app("job:dispatch", "work:seated", "--payload", '"new"', env={"SEATS": "4"})
    wait_until(lambda: len(saas.journal()) == 4)
    assert sorted(saas.journal()) == [f"{number} gated" for number in range(4)]


def test_a_worker_is_healthy_beside_a_paused_tenant_and_a_halted_key(saas, dispatch):
    saas.queue().jobs.set_paused("acme", True)
    held = dispatch("work_fair", "held", tenant="acme", priority=0)
    broken, _ = (dispatch("ledger_post", label) for label in ("broken", "next"))
    port = Port()
    saas.worker(*port.flags)
    saas.wait_for_status(broken, Status.Failed)
    saas.app("probe")
    saas.app("health")
    port.wait_for("forj_queue_paused_tenants", 1)
    assert saas.journal() == ["broken"]
    saas.queue().jobs.set_paused("acme", False)
    assert held.result(30) == "held"


@pytest.mark.parametrize("name", ["QUIET", "MOST", "CODE_LIFE"])
def test_a_bad_variable_is_named(saas, monkeypatch, name):
    monkeypatch.setenv(name, "0s")
    with pytest.raises(forj.ConfigError, match=name):
        saas.jobs.work_fair.dispatch("a")


def test_variables_that_contradict_each_other_are_named(saas, monkeypatch):
    monkeypatch.setenv("QUIET", "2m")
    with pytest.raises(forj.ConfigError, match=r"QUIET.*max_wait must not be below"):
        saas.jobs.work_fair.dispatch("a")
