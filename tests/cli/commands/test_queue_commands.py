import json
import os
import pty
import re
import shutil
import subprocess
from contextlib import suppress

import pytest

import forj
from forj import Status
from forj.cli.commands.catalog import COMMANDS
from forj.core.records import Header, compact_json
from forj.drivers.protocol.jobs import Settlement
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.ops import bulk
from forj.ops.filters import JobFilter
from tests.drivers.queue import QueueUnderTest
from tests.support.projects import REPOSITORY
from tests.support.servers import free_port
from tests.support.stores import on_durable_stores, on_every_store, on_stores
from tests.support.waiting import wait_until

LONG_ERROR = "ValueError: [bold]\x1b[2J\n" + "x" * 100


def raw(lab, name):
    queue = lab.jobs._manager().queue(name)
    return QueueUnderTest(queue.store.driver, queue.physical_name)


def fail(lab, queue_name, ids, job="step:async", delay=2):
    """The delay, in milliseconds, makes each call's jobs fail later than the last call's."""
    queue, detail = raw(lab, queue_name), compact_json({"error": LONG_ERROR})
    for start in range(0, len(ids), CHUNK_SIZE):
        queue.push(*ids[start : start + CHUNK_SIZE], header=Header(job), delay=delay)
        claimed = wait_until(lambda: queue.claim(CHUNK_SIZE))
        queue.exchange(
            [Settlement(id, queue.tokens[id], "failed", detail=detail) for id in claimed]
        )


def ask(lab, *arguments):
    return json.loads(lab.app(*arguments, "--json").stdout)


def on_a_terminal(lab, *arguments, answer=b"", env=None):
    ours, theirs = pty.openpty()
    environment = {**os.environ, **lab.env, "TERM": "xterm", "COLUMNS": "200", "NO_COLOR": ""}
    command = [lab.root / "bin" / "app", *arguments]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(command, env=environment | (env or {}), **streams) as process:
        os.close(theirs)
        os.write(ours, answer)
        screen = b""
        with suppress(OSError):  # which is how a terminal ends on Linux
            while chunk := os.read(ours, 65_536):
                screen += chunk
    os.close(ours)
    return process.returncode, screen.decode()


@on_durable_stores
def test_list(lab, step, store_url):
    fail(lab, "high", ["failed"])
    lab.jobs.step_high.dispatch_many([step()] * 2)
    lab.jobs.step_high.dispatch(step(), delay="1h")
    lab.jobs.step_low.dispatch(step(gate="never"))
    worker = lab.worker("-q", "low")
    lab.wait_for_note("start job")
    lab.app("queue:pause", "high")

    high, low = wait_until(
        lambda: (found := ask(lab, "queue:list", "-q", "high", "-q", "low"))[1]["workers"] and found
    )
    expected = {
        "queue": "high",
        "waiting": 2,
        "scheduled": 1,
        "running": 0,
        "failed": 1,
        "paused": True,
    }
    assert (expected.items() <= high.items(), high["oldest_waiting_s"] > 0) == (True, True)
    assert (low["running"], low["oldest_waiting_s"], low["workers"][0]["pid"]) == (
        1,
        None,
        worker.popen.pid,
    )
    shown = lab.app("queue:list")
    assert re.search(r"high \(paused\) +2 +1 +0 +1 +\w+ +0\n", shown.stdout)
    assert shown.stdout.endswith(f"broker  {store_url}\n")
    assert re.findall(r"warning: (\w+) has work and no live worker", shown.stderr) == ["high"]


@on_durable_stores
def test_failed_lists_the_newest_first_across_queues(lab):
    for queue, id in [("high", "a"), ("low", "b"), ("high", "c"), ("default", "d")]:
        fail(lab, queue, [id])
    newest, *_ = listed = ask(lab, "queue:failed")
    assert [job["id"] for job in listed] == ["d", "c", "b", "a"]
    assert (newest["name"], newest["queue"], newest["error"]) == (
        "step:async",
        "default",
        LONG_ERROR,
    )
    assert [job["id"] for job in ask(lab, "queue:failed", "-l", "2", "--offset", "1")] == ["c", "b"]
    assert [job["id"] for job in ask(lab, "queue:failed", "-q", "high", "--offset", "1")] == ["a"]
    error = lab.app("queue:failed", "-l", "1").stdout.splitlines()[1].partition("  Value")[2]
    assert f"Value{error}" == ("ValueError: [bold]\\x1b[2J " + "x" * 100)[:59] + "…"


@on_durable_stores
def test_retry_and_forget_by_id(lab, step):
    handle = lab.jobs.step_async.dispatch(step(raises=["error"] * 2), retries=1)
    lab.burst()
    fail(lab, "low", ["other"])
    assert "no job 'nope'" in lab.app("queue:retry", handle.id, "nope", status=1).stderr
    assert handle.status() is Status.Failed
    assert lab.app("queue:retry", handle.id).stdout == "Retried 1 job(s).\n"
    assert "is Waiting, not Failed" in lab.app("queue:forget", handle.id, status=1).stderr
    lab.burst()
    assert lab.outcomes(handle) == [(1, "retried"), (2, "failed")] * 2

    lab.app("queue:forget", "other")
    assert "no job 'other'" in lab.app("queue:forget", "other", status=1).stderr


@on_durable_stores
def test_bulk_actions_narrow_by_queue_and_name(lab):
    for name in ("step:former", "step:sync", "step:async"):
        fail(lab, "default", [f"{name}-{n}" for n in range(CHUNK_SIZE + 100)], name)
    fail(lab, "low", ["spared"])
    retried = lab.app("queue:retry", "--all", "-q", "default", "--job", "step:async")
    assert retried.stdout == "Retried 2,200 of 3,300 failed job(s).\n"
    assert lab.app("queue:flush", "-q", "default", "-f").stdout == "Removed 1,100 failed job(s).\n"

    default = raw(lab, "default")
    default.claim(1)
    default.push("delayed", delay=10**6)
    assert lab.app("queue:purge", "default", "--force").stdout == "Removed 2,200 job(s).\n"
    assert (default.counts(), raw(lab, "low").counts()) == ({Status.Running: 1}, {Status.Failed: 1})


@on_every_store
def test_retry_all_ends_though_its_jobs_keep_failing(clock, lab):
    fail(lab, "default", [str(n) for n in range(CHUNK_SIZE + 1)], delay=0)  # the clock is stopped
    queue, retried = raw(lab, "default"), 0
    selection, _ = bulk.select([lab.queue()], "retry", JobFilter())
    for count in bulk.apply(lab.jobs._manager(), selection):
        retried += count
        clock.advance(1)
        queue.exchange(
            [Settlement(id, queue.tokens[id], "failed") for id in queue.claim(CHUNK_SIZE)]
        )
    assert retried == CHUNK_SIZE + 1


@pytest.mark.parametrize("command", [["queue:flush"], ["queue:purge", "low"]])
def test_removing_asks_first(lab, step, command):
    fail(lab, "low", ["failed"])
    lab.jobs.step_low.dispatch(step())
    assert "give --force" in lab.app(*command, input="y\n", status=2).stderr
    status, screen = on_a_terminal(lab, *command, answer=b"n\n")
    assert (status, "Remove 1 " in screen, len(raw(lab, "low").counts())) == (1, True, 2)
    status, screen = on_a_terminal(lab, *command, answer=b"y\n")
    assert (status, "Removing" in screen, len(raw(lab, "low").counts())) == (0, True, 1)


def test_tables_are_rich_only_on_a_terminal_and_text_stays_text(lab):
    fail(lab, "low", ["[red]id"])
    _, screen = on_a_terminal(lab, "queue:failed")
    assert ("───" in screen, "[red]id" in screen, "\x1b[2J" in screen) == (True, True, False)
    _, screen = on_a_terminal(lab, "queue:failed", env={"NO_COLOR": "1"})
    assert ("[red]id" in screen, "\x1b" in screen) == (True, False)


@on_stores("sqlite")
@pytest.mark.parametrize("command", ["about", "probe", "health"])
def test_the_commands_about_workers_have_rich_tables_too(lab, command):
    lab.worker()
    status, screen = on_a_terminal(lab, command)
    assert (status, "───" in screen, "───" in lab.app(command).stdout) == (0, True, False)


@on_stores("memory")
def test_an_empty_answer_from_memory_says_that_it_means_nothing(lab):
    shown = lab.app("queue:failed")
    assert (shown.stdout, "an empty answer about it means nothing" in shown.stderr) == (
        "No failed jobs.\n",
        True,
    )


def test_an_unreachable_store_is_one_line(lab):
    url = f"redis://127.0.0.1:{free_port()}/0"
    commands = [["queue:list"], ["queue:failed"], ["queue:flush", "-f"], ["queue:retry", "--all"]]
    for process in [lab.start(*command, env={"QUEUE_URL": url}) for command in commands]:
        assert (process.exit_status(), process.log.count("\n")) == (1, 1)
        assert process.log.startswith(f"error: cannot reach Redis at {url}")


def test_the_commands_need_no_handler(lab, project):
    shutil.copytree(lab.root, project.root, dirs_exist_ok=True)
    project.write({"lab/jobs.py": "raise SystemExit('imported')"})
    fail(lab, "low", ["a", "b", "c"])
    for command in [
        "queue:list",
        "queue:failed",
        "job:show a",
        "queue:retry a",
        "job:cancel a",
        "queue:forget b",
        "queue:flush -f",
        "queue:purge low -f",
    ]:
        project.app(*command.split())
    assert (raw(lab, "low").counts(), lab.journal()) == ({Status.Cancelled: 1}, [])


def test_dispatch_from_a_file_as_people_save_it(lab, tmp_path):
    file = tmp_path / "jobs.jsonl"
    file.write_bytes('\ufeff{"label": "a\u2028b"}\r\n\r\n  \r\n\ufeff{"label": "c"}'.encode())
    lab.worker()
    lines = lab.app("job:dispatch", "step:async", "--from", file, "--wait").stdout.splitlines()
    assert lines[2:] == ['"a\\u2028b"', '"c"']


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            b'{}\n\n{"label": 1}\n{oops\n',
            r"(?s)jobs.jsonl:3: .*label: Input.*jobs.jsonl:4: .*Invalid JSON",
        ),
        (b'{}\n{"label": "caf\xe9"}\n', r"jobs.jsonl:2: this is not UTF-8"),
        (b"\n", "holds no payloads"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_dispatched(lab, tmp_path, data, message):
    (tmp_path / "jobs.jsonl").write_bytes(data)
    refused = lab.app("job:dispatch", "step:async", "--from", "jobs.jsonl", cwd=tmp_path, status=2)
    assert (bool(re.search(message, refused.stderr)), raw(lab, "default").counts()) == (True, {})


def test_show_prints_each_attempts_log_lines(lab):
    handle = lab.jobs.context_show.dispatch()
    lab.burst("--log-level", "error")
    assert "INFO    hello\n  \\x1b[31mthere" in lab.app("job:show", handle.id).stdout


def test_completion(lab):
    def complete(run, variable, words):
        env = {variable: "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return run(env=env).stdout.split()

    assert complete(lab.app, "_APP_COMPLETE", "app queue:purge h") == ["high"]
    assert complete(lab.forj, "_FORJ_COMPLETE", "forj worker --bu") == ["--burst"]


def test_every_command_has_examples_and_a_place_in_the_reference(lab):
    reference = (REPOSITORY / "docs/reference/commands.md").read_text()
    for name, command in COMMANDS.items():
        assert ("Examples:" in command.__doc__, f"`{name}" in reference) == (True, True), name
    assert " ./bin/app queue:list -q emails --json\n" in lab.app("queue:list", "--help").stdout


@on_stores("sqlite", "redis", "postgres")
def test_prune_removes_only_finished_jobs_and_frees_no_chosen_id(lab, step):
    lab.jobs.step_async.dispatch(step(), id="order-1")
    lab.jobs.step_async.dispatch_many([step()] * CHUNK_SIZE)
    lab.burst("-q", "default", "--log-level", "warning")
    fail(lab, "default", ["failed"])
    lab.jobs.step_async.dispatch(step())
    assert lab.app("queue:prune").stdout == "Removed 0 finished job(s), and kept 1,001.\n"
    assert "give --force" in lab.app("queue:prune", "--older-than", "0s", status=2).stderr
    assert "Removed 0 " in lab.app("queue:prune", "--older-than", "1h", "-f").stdout
    assert "Removed 1,001 " in lab.app("queue:prune", "--older-than", "0s", "-f").stdout
    assert lab.counts() == {Status.Waiting: 1, Status.Failed: 1}
    assert lab.jobs.step_async.dispatch(step(), id="order-1").duplicate
    with pytest.raises(forj.IdConflict):
        lab.jobs.step_async.dispatch(step(), id="order-1", tenant="other")
    lab.app("queue:prune", "--older-than", "0s", "--free-ids", "-f")
    assert not lab.jobs.step_async.dispatch(step(), id="order-1").duplicate
