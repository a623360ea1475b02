"""What a worker writes to stderr."""

import json
import logging
import os
import pty
import re
import sys

import pytest

from forj.worker.telemetry.console import Console
from tests.support.pages import python_of


def records(stderr):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in stderr.splitlines()]


def on_import(source):
    return {"HERALD_ON_IMPORT": f"import logging, logging.config\n{source}"}


def test_json_is_all_that_several_processes_write_and_a_stray_variable_is_named_once(herald):
    herald.jobs.say_badly.dispatch()
    herald.jobs.say_sync.dispatch()
    env = on_import("logging.getLogger('early').warning('at import')") | {"QUEUE_LEESE": "1s"}
    lines = records(herald.burst("--processes", "2", "--log-format", "json", env=env).stderr)

    def only(text):
        (line,) = [line for line in lines if text in line["message"]]
        return line

    assert only("QUEUE_LEESE")["level"] == only("UserWarning: this is old")["level"] == "warning"
    assert "ZeroDivisionError" in only("nothing could catch")["traceback"]
    assert "TypeError" in only("cannot be logged")["message"]
    odd = only("odd fields")
    assert (odd["level"], odd["plain"], odd["job"]) == ("info", 1, "say:badly")
    assert len({line["pid"] for line in lines if line["message"] == "at import"}) == 2


@pytest.mark.parametrize(
    ("env", "status", "reason"),
    [({"QUEUE_LEASE": "soon"}, 2, "QUEUE_LEASE"), (on_import("1 / 0"), 1, "ZeroDivisionError")],
)
def test_a_worker_that_cannot_start_says_why_in_json(herald, env, status, reason):
    (line,) = records(herald.burst("--log-format", "json", env=env, status=status).stderr)
    assert line["level"] == "critical" and reason in line["message"]


def test_the_applications_set_up_is_kept_and_does_not_silence_the_worker(herald, speech):
    herald.jobs.say_async.dispatch(speech("hello"))
    config = {
        "version": 1,
        "formatters": {"own": {"format": "own: %(message)s"}},
        "handlers": {"own": {"class": "logging.StreamHandler", "formatter": "own"}},
        "root": {"handlers": ["own"], "level": "INFO"},
    }
    env = on_import(f"logging.config.dictConfig({config})")
    log = herald.burst("--log-format", "json", env=env).stderr
    assert log.count("hello") == log.count("own: hello") == 1
    assert log.count("say:async succeeded") == log.count("own: say:async succeeded") == 1
    assert "own: --log-format json does not apply" in log


def test_a_handler_on_one_logger_is_not_doubled_and_queue_work_shares_four_slots(herald):
    herald.jobs.say_badly.dispatch()
    env = on_import("logging.getLogger('herald').addHandler(logging.StreamHandler())")
    log = herald.app("queue:work", "--burst", env=env).stderr
    assert [line for line in log.splitlines() if "from the app" in line] == ["from the application"]
    assert "INFO    say:badly succeeded" in log and "\x1b" not in log
    assert "The queues share 4 slot(s)" in log


@pytest.mark.parametrize(
    ("no_color", "term", "has_colour"),
    [("", "xterm", True), ("1", "xterm", False), ("", "dumb", False)],
)
def test_a_terminal_has_colour_unless_it_is_refused(monkeypatch, no_color, term, has_colour):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", term)
    monkeypatch.setattr(logging, "lastResort", logging.lastResort)
    near, far = pty.openpty()
    with os.fdopen(near), os.fdopen(far, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        console = Console(as_json=False, shows_pid=False)
    line = console.format(logging.LogRecord("forj", logging.ERROR, "", 0, "a\x1b[2Jb", (), None))
    assert ("\x1b[31mERROR" in line, "\x1b" in line) == (has_colour, has_colour)
    assert line.endswith(" a\\x1b[2Jb")


def test_any_loggers_line_in_a_job_has_its_fields_beside_the_applications_own(tracker):
    factory = (
        "import logging\n"
        "def factory(*arguments, **options):\n"
        "    record = logging.LogRecord(*arguments, **options)\n"
        "    record.tenant = 'from the factory'\n"
        "    return record\n"
        "logging.setLogRecordFactory(factory)"
    )
    in_task, in_thread = (
        tracker.jobs.do_act.dispatch("fine"),
        tracker.jobs.do_echo.dispatch("hello"),
    )
    done = tracker.burst("--log-format", "json", env={"TRACKER_ON_IMPORT": factory})
    lines = {line["message"]: line for line in records(done.stderr)}
    fields = ("job", "job_id", "queue", "attempt", "tenant")
    assert [[lines[text][name] for name in fields] for text in ("working on fine", "echoing")] == [
        ["do:act", in_task.id, "default", 1, "from the factory"],
        ["do:echo", in_thread.id, "mine", 1, "from the factory"],
    ]
    assert "job" not in lines["stopped"]


def test_text_names_the_job_and_the_manuals_structlog_recipe_does_too(tracker):
    (recipe,) = (block for block in python_of("observability.md") if "structlog" in block)
    bridge = (
        "import logging\n"
        "logging.getLogger('library').addFilter(lambda _: structlog.get_logger().info('hi') or 1)"
    )
    handle = tracker.jobs.do_act.dispatch("fine")
    done = tracker.burst(env={"TRACKER_ON_IMPORT": recipe + bridge})
    assert f"do:act {handle.id}: library: working on fine" in done.stderr
    assert records(done.stdout) == [
        {"job": "do:act", "job_id": handle.id, "attempt": 1, "event": "hi"}
    ]


SEEING_RECORDS = {
    "filter": "logging.getLogger('forj.worker').addFilter(lambda record: seen(record) or True)",
    "factory": "logging.setLogRecordFactory(lambda *a, **k: seen(logging.LogRecord(*a, **k)))",
    "patch": "call = logging.Logger.callHandlers\n"
    "logging.Logger.callHandlers = lambda logger, record: call(logger, seen(record))",
}


@pytest.mark.parametrize("log_format", ["text", "json"])
@pytest.mark.parametrize("way", SEEING_RECORDS)
def test_successes_read_the_same_with_a_record_and_without(herald, speech, way, log_format):
    def run(source=""):
        herald.jobs.say_async.dispatch(speech("hello"), tenant="é", metadata={"a": "b"})
        done = herald.burst("--log-format", log_format, env=on_import(source))
        lines = [line for line in done.stderr.splitlines() if "say:async" in line]
        return [re.sub(r"[0-9a-f]{32}|[0-9][-+0-9.:eT]*", "N", line) for line in lines], done.stdout

    together, _ = run()
    seen = "def seen(record):\n    print(record.getMessage())\n    return record\n"
    one_by_one, printed = run(seen + SEEING_RECORDS[way])
    assert together == one_by_one and "succeeded" in together[-1]
    assert printed.count("say:async succeeded") == 1


def test_every_success_has_one_line_and_it_precedes_what_the_next_job_logs(herald, speech):
    handles = herald.jobs.say_async.dispatch_many([speech("hello")] * 200)
    named = re.findall("[0-9a-f]{32}", herald.burst().stderr)
    assert named == [handle.id for handle in handles for _ in ("its own line", "its success")]
