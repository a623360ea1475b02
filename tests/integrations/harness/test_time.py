"""Debounce, expiry and order, on the harness's clock."""

import asyncio
from datetime import timedelta

import pytest
import sqlalchemy

import forj

EXPIRED = "it expired before a worker could start it"


@pytest.fixture
def test(saas):
    from saas.wiring.testing import harness

    with harness() as opened:
        yield opened


@pytest.fixture
def connection():
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        yield connection


def edit(test, label, **options):
    return test.sync_jobs.search_reindex.dispatch(7, label, **options)


def edits(test):
    return [each["label"] for each in test.dispatched(test.jobs.search_reindex)]


def test_a_debounced_job_runs_once_it_is_quiet_or_at_max_wait(test, saas):
    handles = [edit(test, label) for label in "ab"]
    assert test.drain(over="4999ms") == []
    assert len(test.drain(over="1ms")) == 1
    assert [each.result() for each in handles] == ["b", "b"]
    assert edits(test) == ["a", "b"]
    for number in range(15):
        assert saas.journal() == ["b"]
        edit(test, str(number))
        test.drain(over="4s")
    assert saas.journal() == ["b", "14"]


def test_a_rollback_gives_a_debounced_job_its_payload_and_time_back(test, saas, connection):
    edit(test, "alone", connection=connection)
    connection.rollback()
    assert test.drain(over="1m") == []
    kept = edit(test, "kept")
    test.advance("4s")
    edit(test, "gone", connection=connection)
    edit(test, "gone too", connection=connection)
    assert edits(test) == ["kept", "gone", "gone too"]
    connection.rollback()
    assert edits(test) == ["kept"]
    test.drain(over="1s")
    assert (kept.result(0), saas.journal()) == ("kept", ["kept"])


def test_a_rollback_spares_a_later_dispatch_and_a_run_that_has_happened(test, saas, connection):
    edit(test, "gone", connection=connection)
    edit(test, "later")
    connection.rollback()
    test.drain(over="5s")
    edit(test, "first")
    edit(test, "ran", connection=connection)
    test.drain(over="5s")
    connection.rollback()
    assert (edits(test), saas.journal()) == (["later", "first", "ran"], ["later", "ran"])


def test_a_drain_tells_of_an_expiry_and_runs_what_its_hook_dispatches(test, saas):
    job = test.sync_jobs.codes_send
    late = job.dispatch("follow me")
    test.advance("10m")
    assert [(run.name, run.outcome) for run in test.drain()] == [
        ("codes:send", "expired"),
        ("work:fair", "succeeded"),
    ]
    with pytest.raises(forj.JobCancelled, match=EXPIRED):
        late.result()

    job.dispatch("flaky", delay="1h")  # it counts from then, and not for the retry
    test.advance(timedelta(minutes=70, milliseconds=-1))
    runs = test.drain(over="2h", tolerate=ConnectionError)
    assert [run.outcome for run in runs] == ["retried", "succeeded"]


def test_a_drain_gets_past_more_held_jobs_than_one_claim_steps_over(test):
    test.sync_jobs.work_seated.dispatch_many(["held"] * 2_500, tenant="acme", priority=0)
    test.sync_jobs._manager().queue("default").jobs.set_paused("acme", True)
    handle = test.sync_jobs.work_fair.dispatch("last")
    assert [run.id for run in test.drain()] == [handle.id]


def test_the_handles_of_a_chain_and_a_batch_give_expiry_as_the_reason(test):
    jobs = test.sync_jobs
    blocker = jobs.ledger_post.dispatch("blocker", delay="1h")
    chain = jobs.chain(jobs.work_fair.step("a")).then(jobs.ledger_post, expires="1m").dispatch()
    members = [jobs.work_fifo.step("broken"), jobs.ledger_post.step("b", expires="1m")]
    batch = jobs.batch(members, on_failure=jobs.work_fair.step("alarm")).dispatch()
    other = asyncio.run(test.jobs.batch(members[1:]).dispatch())
    test.drain(over="1h", tolerate=forj.Permanent)
    with pytest.raises(forj.JobCancelled, match=f"{chain.id}-2.*{EXPIRED}"):
        chain.result()
    (first, broken), second = batch.errors().items()
    assert (first, second) == (f"{batch.id}-1", (f"{batch.id}-2", EXPIRED))
    assert "not until it is mended" in broken
    assert asyncio.run(other.errors()) == {f"{other.id}-1": EXPIRED}
    assert (batch.counts().failed, blocker.result()) == (2, "blocker")
