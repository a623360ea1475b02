"""Run by Django's own test runner."""

import asyncio
import os
import sqlite3
import time
from contextlib import suppress
from unittest import mock

from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase
from ledger.jobs import used
from ledger.models import Entry, Note
from mysite.wiring import Jobs, SyncJobs
from mysite.wiring.testing import harness
from mysite.wiring.worker import running

import forj
from forj.integrations.django import on_commit
from forj.integrations.django.models import OutboxRow

jobs = SyncJobs()


def step(text, **options):
    return jobs.ledger_write.step(Note(text=text), **options)


def is_open(raw_connection):
    with suppress(sqlite3.ProgrammingError):
        return bool(raw_connection.execute("SELECT 1"))
    return False


def max_age(seconds):
    return mock.patch.dict(connection.settings_dict, CONN_MAX_AGE=seconds)


class Harnessed:
    def setUp(self):
        used.clear()
        self.test = self.enterContext(harness())

    def dispatched(self):
        return [note.text for note in self.test.dispatched(jobs.ledger_write)]


class OnCommit(Harnessed, TransactionTestCase):
    databases = "__all__"

    def test_it_waits_for_the_commit_and_skips_what_was_rolled_back(self):
        with transaction.atomic():
            handle = on_commit(step("kept", delay="1h"))
            with suppress(KeyError), transaction.atomic():
                on_commit(step("savepoint"))
                raise KeyError
            self.assertRaises(forj.JobNotFound, handle.status)
        with suppress(KeyError), transaction.atomic():
            on_commit(step("rolled back"))
            raise KeyError
        on_commit(step("no transaction"))
        assert self.dispatched() == ["kept", "no transaction"]
        assert handle.status() is forj.Status.Scheduled

    def test_so_does_a_dispatch_with_a_connection(self):
        def send(text):
            jobs.ledger_write.dispatch(Note(text=text), connection=connection)

        send("no transaction")
        with transaction.atomic():
            send("kept")
        with suppress(KeyError), transaction.atomic():
            send("rolled back")
            raise KeyError
        with transaction.atomic():
            send("closed")
            connection.close()
        assert self.dispatched() == ["no transaction", "kept"]

    def test_it_follows_the_database_that_it_is_given(self):
        with transaction.atomic(using="other"):
            with transaction.atomic():
                on_commit(step("other"), using="other")
                on_commit(step("default"))
            assert self.dispatched() == ["default"]
        assert self.dispatched() == ["default", "other"]

    def test_a_unique_job_stays_unique(self):
        first = jobs.ledger_write.dispatch(Note(text="once"))
        with transaction.atomic():
            second = on_commit(step("once"))
        assert (second.id, second.duplicate, self.dispatched()) == (first.id, True, ["once"])

    def test_only_a_step_will_do(self):
        with self.assertRaisesRegex(forj.InvalidOption, r"step\(payload\)"):
            on_commit(jobs.ledger_write)

    def test_a_savepoint_that_django_does_not_track_is_respected(self):
        with transaction.atomic():
            savepoint = transaction.savepoint()
            on_commit(step("rolled back"))
            transaction.savepoint_rollback(savepoint)
            on_commit(step("kept"))
        assert self.dispatched() == ["kept"]

    def test_with_autocommit_off_it_waits_for_the_commit(self):
        transaction.set_autocommit(False)
        on_commit(step("manual"))
        assert self.dispatched() == []
        transaction.commit()
        transaction.set_autocommit(True)
        assert self.dispatched() == ["manual"]

    def test_a_bad_member_writes_no_part_of_its_batch(self):
        with self.assertRaises(forj.InvalidOption):
            on_commit(jobs.batch([step("good")] * 1_500 + ["bad"]))
        assert (self.dispatched(), OutboxRow.objects.count()) == ([], 0)


class StoreIsAway(TransactionTestCase):
    def test_the_row_stays_and_later_callbacks_run(self):
        self.enterContext(mock.patch.dict(os.environ, QUEUE_URL="sqlite:////dev/null/jobs.db"))
        later = mock.Mock()
        with self.assertLogs("forj", "WARNING"), transaction.atomic():
            on_commit(SyncJobs().ledger_write.step(Note(text="kept")))
            transaction.on_commit(later)
        assert (OutboxRow.objects.count(), later.call_count) == (1, 1)


class Connections(Harnessed, TransactionTestCase):
    def test_they_are_closed_after_each_attempt_however_it_ends(self):
        for text in ("stay in a transaction", "raise", "fine"):
            jobs.ledger_write.dispatch(Note(text=text), tenant="audited")
        with self.assertLogs("forj", "ERROR"):
            self.assertRaisesRegex(ValueError, "as asked", self.test.drain)
        assert Entry.objects.exclude(text="audit").count() == 3
        assert list(map(is_open, used)) == [False] * 5


class ConnectionsInAWorker(TransactionTestCase):
    def setUp(self):
        self.enterContext(mock.patch.dict(os.environ, QUEUE_URL=f"memory://{self.id()}"))
        used.clear()

    def test_a_persistent_one_is_kept_until_it_has_aged_between_jobs(self):
        async def work():
            async with running(concurrency=1):
                for text in "abc":
                    ahead = 1_000 if text == "c" else 0
                    with mock.patch("django.db.backends.base.base.time") as clock:
                        clock.monotonic.return_value = time.monotonic() + ahead
                        handle = await Jobs().ledger_write.dispatch(Note(text=text))
                        await handle.result(timeout=30)

        with max_age(600):
            asyncio.run(work())
        assert used[0] is used[1] is not used[2]
        assert not is_open(used[0])

    def test_async_attempts_each_have_their_own_and_close_it(self):
        async def work():
            async with running():
                for handle in await Jobs().ledger_write_async.dispatch_many(
                    [Note(text="meet")] * 2
                ):
                    assert await handle.result(timeout=30) == 2

        with max_age(None):
            asyncio.run(work())
        assert used[0] is not used[1]
        assert not any(map(is_open, used))


class InsideTheTestsTransaction(Harnessed, TestCase):
    def test_handlers_share_it(self):
        Entry.objects.create()
        with self.captureOnCommitCallbacks(execute=True):
            on_commit(step("sync"))
            counted = on_commit(jobs.ledger_write_async.step(Note(text="async")))
        assert len(self.test.drain()) == 2
        assert counted.result() == Entry.objects.count() == 3
        assert not OutboxRow.objects.exists()

    def test_a_dispatch_counts_unless_the_application_rolls_it_back(self):
        with transaction.atomic():
            on_commit(step("kept"))
            jobs.ledger_write.dispatch(Note(text="joined"), connection=connection)
            with suppress(KeyError), transaction.atomic():
                on_commit(step("savepoint"))
                jobs.ledger_write.dispatch(Note(text="joined too"), connection=connection)
                batch = on_commit(jobs.batch([step("member")], on_failure=step("failed")))
                on_commit(jobs.batch([], then=step("then")))
                raise KeyError
        savepoint = transaction.savepoint()
        on_commit(step("by hand"))
        transaction.savepoint_rollback(savepoint)
        assert len(self.test.drain(over="1h")) == 2
        assert self.dispatched() == ["kept", "joined"]
        self.assertRaises(forj.JobNotFound, batch.counts)

    async def test_they_do_in_an_async_test_however_the_harness_was_opened(self):
        async def check(test):
            await Entry.objects.all().adelete()
            await Entry.objects.acreate()
            await test.jobs.ledger_write.dispatch(Note(text="sync"), tenant="audited")
            counted = await test.jobs.ledger_write_async.dispatch(Note(text="async"))
            await test.adrain()
            assert await counted.result() == await Entry.objects.acount() == 4

        await check(self.test)
        with harness() as test:
            await check(test)
        async with harness() as test:
            await check(test)
