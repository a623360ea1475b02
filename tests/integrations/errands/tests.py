"""Run by Django's own test runner."""

import logging
import pickle
import sys
from contextlib import suppress
from datetime import datetime, timedelta

import django
from django.contrib.auth.models import User
from django.core import checks
from django.db import transaction
from django.tasks import TaskResult, default_task_backend, exceptions, signals, task
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from django.utils import timezone
from errands import tasks
from errands.tasks import echo
from mysite.wiring.testing import harness

import forj
from forj.integrations.django import TaskBackend
from forj.integrations.django.models import OutboxRow

InvalidTask = getattr(exceptions, "InvalidTask", None) or exceptions.InvalidTaskError
BACKEND = "forj.integrations.django.TaskBackend"

logging.disable()


class Harnessed:
    def setUp(self):
        self.test = self.enterContext(harness())
        self.signals = []
        for name in ("enqueued", "started", "finished"):
            signal = getattr(signals, f"task_{name}")

            def receive(sender, task_result, name=name, **_):
                assert sender is TaskBackend
                User.objects.exists()  # which Django refuses on an event loop
                errors = [error.exception_class for error in task_result.errors]
                self.signals.append((name, task_result.status, *errors))

            signal.connect(receive, weak=False)
            self.addCleanup(signal.disconnect, receive)

    def finish(self, result, **options):
        self.test.drain(tolerate=BaseException, **options)
        result.refresh()
        return result

    def echoed(self):
        return [result.args[0] for result in self.test.enqueued(echo)]


class Results(Harnessed, TransactionTestCase):
    def test_a_success(self):
        result = echo.enqueue((1, 2), key={3: b"text"})
        assert isinstance(result, TaskResult)
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        assert result.enqueued_at
        assert (result.args, result.kwargs) == ([[1, 2]], {"key": {"3": "text"}})
        self.finish(result)
        assert result.return_value == [[[1, 2]], {"key": {"3": "text"}}]
        assert (result.attempts, result.errors, result.backend) == (1, [], "default")
        assert result.enqueued_at <= result.started_at == result.last_attempted_at
        assert result.started_at <= result.finished_at
        assert echo.get_result(result.id) == default_task_backend.get_result(result.id)
        assert self.signals == [
            ("enqueued", "READY"),
            ("started", "RUNNING"),
            ("finished", "SUCCESSFUL"),
        ]
        if django.VERSION >= (6, 1) and TaskResult.__module__ == "django." + "tasks.base":
            assert pickle.loads(pickle.dumps(result)) == result

    def test_a_failure(self):
        result = self.finish(tasks.refuse.enqueue())
        (error,) = result.errors
        assert (result.status, error.exception_class) == ("FAILED", tasks.Refused)
        assert 'raise Refused("as asked")' in error.traceback
        assert self.signals[-1] == ("finished", "FAILED", tasks.Refused)

    def test_retries_show_in_the_context_and_only_the_last_attempt_finishes(self):
        result = self.finish(tasks.succeed_at.enqueue(3))
        assert (result.status, result.attempts, result.finished_at) == ("READY", 1, None)
        self.finish(result, over="1h")
        assert result.return_value == [result.id, "RUNNING", 2]
        assert result.started_at < result.last_attempted_at
        assert [name for name, *_ in self.signals] == ["enqueued", *["started"] * 3, "finished"]

    def test_attempts_are_counted_beyond_the_history(self):
        assert self.finish(tasks.succeed_at.enqueue(30), over="30d").attempts == 30

    def test_every_other_way_to_fail(self):
        for failing, error in [
            (tasks.return_a_set, TypeError),
            (tasks.refuse_async, KeyError),
            (tasks.hang, TimeoutError),
            (tasks.hang_async, TimeoutError),
        ]:
            with self.subTest(failing.name):
                result = self.finish(failing.enqueue())
                assert [each.exception_class for each in result.errors] == [error]
                assert self.signals[-2:] == [("started", "RUNNING"), ("finished", "FAILED", error)]

    def test_a_receivers_error_changes_nothing(self):
        def fail(**_):
            raise KeyError

        for signal in (signals.task_started, signals.task_finished):
            signal.connect(fail)
            self.addCleanup(signal.disconnect, fail)
        assert self.finish(echo.enqueue()).status == "SUCCESSFUL"

    async def test_async_all_the_way(self):
        await User.objects.acreate()
        result = await tasks.count_users.aenqueue()
        (run,) = await self.test.adrain()
        await result.arefresh()
        assert (run.name, result.return_value) == ("errands.tasks.count_users", [1, 1])
        assert (await tasks.count_users.aget_result(result.id)).task.queue_name == "emails"
        assert len(self.signals) == 3

    def test_ids_that_are_not_this_tasks(self):
        job = self.test.sync_jobs.errands_sweep.dispatch()
        for unknown in ("nope", "", "a\0", "a" * 300, 7, job.id):
            self.assertRaises(exceptions.TaskResultDoesNotExist, echo.get_result, unknown)
        self.assertRaises(exceptions.TaskResultMismatch, echo.get_result, tasks.refuse.enqueue().id)

    def test_priorities(self):
        priorities = [-100, -50, -2, -1, 0, 1, 2, 20, 21, 50, 100]
        results = [echo.using(priority=each).enqueue() for each in priorities]
        assert [run.id for run in self.test.drain()] == [result.id for result in results[::-1]]
        assert [result.task.priority for result in self.test.enqueued(echo)] == priorities

    def test_run_after_with_and_without_time_zones(self):
        for has_zones in (True, False):
            with (
                override_settings(USE_TZ=has_zones, TIME_ZONE="Asia/Tokyo"),
                harness() as self.test,
            ):
                later = timezone.now() + timedelta(hours=1)
                result = self.finish(echo.using(run_after=later).enqueue(), over="59m")
                assert (result.status, echo.get_result(result.id).task.run_after) == (
                    "READY",
                    later,
                )
                assert timezone.is_aware(self.finish(result, over="2m").finished_at) == has_zones

    def test_what_cannot_be_enqueued(self):
        self.assertRaises(TypeError, echo.enqueue, datetime.now())
        self.assertRaisesRegex(InvalidTask, "forj make:queue bulk", echo.using, queue_name="bulk")
        self.assertRaises(InvalidTask, echo.using, priority=101)
        self.assertRaises(InvalidTask, task, lambda: None)
        self.assertRaisesRegex(forj.InvalidOption, "under @task", self.test.enqueued, echo.func)
        assert self.signals == []

    def test_a_task_of_another_backend_can_be_sent_here(self):
        from errands.elsewhere import borrowed

        result = borrowed.using(backend="default").enqueue()
        assert self.finish(result).return_value == "borrowed"


class Transactions(Harnessed, TransactionTestCase):
    databases = "__all__"

    def test_a_task_waits_for_the_commit(self):
        with transaction.atomic():
            result = echo.enqueue("kept")
            with suppress(KeyError), transaction.atomic():
                lost = echo.enqueue("savepoint")
                raise KeyError
            result.refresh()
            assert (result.status, result.enqueued_at) == ("READY", None)
            assert (self.echoed(), self.signals, OutboxRow.objects.count()) == ([], [], 1)
        assert (self.echoed(), len(self.signals), OutboxRow.objects.count()) == (["kept"], 1, 0)
        assert result.enqueued_at
        self.assertRaises(exceptions.TaskResultDoesNotExist, lost.refresh)

    def test_it_waits_for_every_database(self):
        with transaction.atomic("other"):
            echo.enqueue("other")
            with transaction.atomic():
                echo.enqueue("both")
            assert self.echoed() == []
        assert self.echoed() == ["other", "both"]

    def test_with_autocommit_off(self):
        transaction.set_autocommit(False)
        echo.enqueue("rolled back")
        transaction.rollback()
        echo.enqueue("kept")
        transaction.commit()
        transaction.set_autocommit(True)
        assert self.echoed() == ["kept"]

    def test_with_no_outbox(self):
        with self.modify_settings(INSTALLED_APPS={"remove": "forj.integrations.django"}):
            with transaction.atomic():
                echo.enqueue("kept")
                assert (self.echoed(), OutboxRow.objects.count()) == ([], 0)
            assert self.echoed() == ["kept"]


class InATestCase(Harnessed, TestCase):
    databases = "__all__"

    def test_only_the_applications_own_rollbacks_count(self):
        User.objects.create()
        counted = tasks.count_users.enqueue()
        for alias in ("default", "other"):
            with transaction.atomic(alias):
                echo.enqueue(alias)
            with suppress(KeyError), transaction.atomic(alias):
                echo.enqueue("rolled back")
                raise KeyError
        assert self.echoed() == ["default", "other"]
        assert self.finish(counted).return_value == [1, 1]


class Checks(SimpleTestCase):
    def found(self, **backend):
        with override_settings(TASKS={"default": {"BACKEND": BACKEND, **backend}}):
            return {each.id: each.msg for each in checks.run_checks()}

    def test_each_names_its_fix(self):
        assert self.found(QUEUES=["emails"], OPTIONS={"wiring": "mysite.wiring"}) == {}
        assert "forj init" in self.found(OPTIONS={"wiring": "nowhere.wiring"})["forj.E001"]
        assert "forj make:queue bulk" in self.found(QUEUES=["bulk"])["forj.E002"]
        assert '"retries"' in self.found(OPTIONS={"retry": 1})["forj.E003"]
        assert "timeout" in self.found(OPTIONS={"timeout": "soon"})["forj.E003"]
        with self.modify_settings(INSTALLED_APPS={"remove": "forj.integrations.django"}):
            assert list(self.found()) == ["forj.W001"]

    def test_nothing_of_the_generator_is_loaded(self):
        assert "forj.codegen" not in sys.modules
