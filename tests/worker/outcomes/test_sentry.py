"""What Sentry is sent. The transport writes to a file, and only when it is flushed."""

import json
from textwrap import dedent

import pytest

import forj
from forj.integrations.sentry import ForjIntegration
from tests.support.waiting import wait_until
from tests.worker.outcomes.test_outcomes import QUICK_GRACE, lose_lease

INIT = """
    import logging, os, sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration
    from forj.integrations.sentry import ForjIntegration

    class Local(sentry_sdk.Transport):
        held = []

        def capture_envelope(self, envelope):
            self.held += [item for item in envelope.items if item.type in ("event", "check_in")]
            if os.environ.get("SEND_AT_ONCE"):
                self.flush(0)

        def flush(self, timeout, callback=None):
            with open(os.environ["LAB_FOLDER"] + "/sentry", "ab") as file:
                while self.held:
                    file.write(self.held.pop(0).get_bytes() + b"\\n")

    integrations = [LoggingIntegration(event_level=logging.ERROR), {}]
    sentry_sdk.init(transport=Local(), integrations=integrations)
"""
WITH_SENTRY = {"TRACKER_ON_IMPORT": dedent(INIT.format(""))}


def sent(project):
    path = project.scratch / "sentry"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def errors(tracker):
    """The type of each event's exception, by its job's id."""
    found = {}
    for event in sent(tracker):
        kind = event["exception"]["values"][-1]["type"]
        found.setdefault(event["tags"]["forj.job_id"], []).append(kind)
    return found


def test_final_failures_are_sent_once_and_nothing_else_is(tracker):
    act = tracker.jobs.do_act.dispatch
    doomed = act("doomed")
    for token in range(4):
        lose_lease(tracker, token)
    broken = act("raise", retries=2, tenant="acme")
    slow, permanent = act("wait", timeout="50ms", retries=1), act("permanent", retries=2)
    hung = tracker.jobs.do_echo.dispatch("hang", timeout="50ms")
    tracker.jobs.do_act.dispatch_many(["fine", "snooze", "cancel and raise"], retries=1)
    worker = tracker.start_patched(QUICK_GRACE, "worker", "--burst", env=WITH_SENTRY)
    assert worker.exit_status() == 0, worker.log

    assert errors(tracker) == {
        doomed.id: ["ForjError"],
        broken.id: ["ValueError"],
        slow.id: ["TimeoutError"],
        permanent.id: ["KeyError"],
        hung.id: ["TimeoutError"],
    }
    (event,) = (each for each in sent(tracker) if each["tags"]["forj.job_id"] == broken.id)
    assert event["tags"] == {
        "forj.job": "do:act",
        "forj.job_id": broken.id,
        "forj.queue": "default",
        "forj.attempt": "3",
        "forj.tenant": "acme",
    }
    assert event["transaction"] == "do:act"
    crumbs = [crumb.get("message") for crumb in event["breadcrumbs"]["values"]]
    assert [text for text in crumbs if text and "working on" in text] == ["working on raise"]
    assert len({each["contexts"]["trace"]["trace_id"] for each in sent(tracker)}) == 5


def test_an_event_has_the_dispatchers_trace_and_none_of_the_payload(tracker):
    source = """
        import sentry_sdk
        from tracker.jobs import Login
        from tracker.wiring import SyncJobs

        SyncJobs().log_in.dispatch(Login(password="hunter2", email="ann@example.com"))
        print(sentry_sdk.get_traceparent())
    """
    trace_id = tracker.python(source, env=WITH_SENTRY).stdout.partition("-")[0]
    tracker.burst(env=WITH_SENTRY)
    (event,) = sent(tracker)
    assert event["contexts"]["trace"]["trace_id"] == trace_id
    assert event["exception"]["values"][0]["stacktrace"]["frames"][-1]["function"] == "log_in"
    assert "hunter2" not in json.dumps(event) and "ann@" not in json.dumps(event)


def test_sentry_works_beside_opentelemetry(tracker):
    tracing = (
        "from opentelemetry import trace\n"
        "from opentelemetry.sdk.trace import TracerProvider\n"
        "from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor\n"
        "trace.set_tracer_provider(provider := TracerProvider())\n"
        "provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))\n"
    )
    handle = tracker.jobs.do_act.dispatch("raise")
    done = tracker.burst(env={"TRACKER_ON_IMPORT": tracing + WITH_SENTRY["TRACKER_ON_IMPORT"]})
    assert errors(tracker) == {handle.id: ["ValueError"]}
    assert "process default" in done.stdout


def test_monitored_schedules_check_in_once_for_each_tick(shop):
    jobs = """
        import forj
        import shop.sentry

        @forj.job("Good:tick", schedule=forj.Every("200ms"), retries=1, backoff="1ms")
        def good(ctx: forj.Context) -> None:
            assert ctx.attempt == 2

        @forj.job("bad:tick", schedule=forj.Every("200ms"))
        def bad() -> None:
            raise ValueError

        @forj.job("other:tick", schedule=forj.Every("200ms"))
        def other() -> None: ...
    """
    init = INIT.format('ForjIntegration(monitor_schedules=["Good:tick", "bad:tick"])')
    shop.write({"shop/jobs.py": jobs, "shop/sentry.py": init}).generate()
    worker = shop.worker(env={"LAB_FOLDER": str(shop.scratch), "SEND_AT_ONCE": "1"})
    wait_until(lambda: {"ok", "error"} <= {each.get("status") for each in sent(shop)})
    assert worker.stop() == 0

    check_ins = [each for each in sent(shop) if each.get("type") == "check_in"]
    statuses = {}
    for each in check_ins:
        ticks = statuses.setdefault(each["monitor_slug"], {})
        ticks.setdefault(each["check_in_id"], []).append(each["status"])
    assert {slug: next(iter(ticks.values())) for slug, ticks in statuses.items()} == {
        "shop-good-tick": ["in_progress", "ok"],
        "shop-bad-tick": ["in_progress", "error"],
    }
    schedule = {"type": "interval", "value": 1, "unit": "minute"}
    assert check_ins[0]["monitor_config"] == {"schedule": schedule}
    assert {each["tags"]["forj.job"] for each in sent(shop) if "exception" in each} == {"bad:tick"}


def test_each_of_a_tuple_has_a_monitor_and_a_run_time_schedule_has_none(shop):
    jobs = """
        import forj
        import shop.sentry

        @forj.job("a:tick", schedule=(forj.Every("200ms"), forj.Every("300ms")))
        def tick() -> None: ...

        @forj.job("a:yearly", schedule=forj.Cron("@yearly"))
        def yearly() -> None: ...
    """
    init = INIT.format("ForjIntegration(monitor_schedules=True)")
    shop.write({"shop/jobs.py": jobs, "shop/sentry.py": init}).generate()
    shop.python(
        "import forj, shop.wiring; jobs = shop.wiring.SyncJobs()\n"
        "jobs.schedules.set('s', forj.Every('100ms'), jobs.a_yearly.step())"
    )

    def slugs():
        return {each["monitor_slug"] for each in sent(shop) if each.get("type") == "check_in"}

    worker = shop.worker(env={"LAB_FOLDER": str(shop.scratch), "SEND_AT_ONCE": "1"})
    wait_until(lambda: len(slugs()) >= 2 and "a:yearly" in worker.log)
    assert worker.stop() == 0
    assert [slug[:-6] for slug in slugs()] == ["shop-a-tick-"] * 2


def test_one_name_is_not_taken_for_a_list_of_them():
    with pytest.raises(forj.InvalidOption, match="a list of jobs' names"):
        ForjIntegration(monitor_schedules="reports:nightly")


def test_a_worker_does_not_load_sentry_by_itself(tracker):
    tracker.jobs.do_act.dispatch_many(["spawn", "raise"])
    patch = (
        "import atexit, sys; atexit.register(lambda: print('loaded:', 'sentry_sdk' in sys.modules))"
    )
    worker = tracker.start_patched(patch, "worker", "--burst")
    assert worker.exit_status() == 0 and "loaded: False" in worker.log
