import json
import os

import pytest

from tests.support.projects import TOOLS
from tests.support.servers import free_port
from tests.support.stores import on_durable_stores


def test_about_needs_no_store_and_masks_passwords(lab):
    env = {
        "QUEUE_HIGH_URL": f"redis://user:hunter2@127.0.0.1:{free_port()}/0",
        "QUEUE_LOW_URL": "memory://",
        "QUEUE_SHUTDOWN_TIMEOUT": "1m",
        "QUEUE_HIHG_WORKERS": "9",
    }
    shown = lab.app("about", "--json", env=env)
    facts = json.loads(shown.stdout)
    assert facts["queues"][2] == {
        "name": "high",
        "driver": "redis",
        "physical_name": "lab.high",
        "url": env["QUEUE_HIGH_URL"].replace("hunter2", "***"),
        "workers": 2,
        "command": "./bin/app worker --queue high",
    }
    job = {"name": "context:show", "queue": "default", "handler": "lab.jobs.show_context"}
    (listed,) = (each for each in facts["jobs"] if each["name"] == job["name"])
    assert (job | {"retries": 2, "timeout_s": 3_600}).items() <= listed.items()
    assert facts["shutdown"] == {"queue_s": 60, "app_s": 30, "supervisor_stop_s": 100}
    assert "did you mean QUEUE_HIGH_WORKERS?" in shown.stderr

    text = lab.app("about", env=env).stdout
    assert "hunter2" not in text
    assert "./bin/app worker --queue high" in text
    assert "The queue low is in-process" in text
    assert "The queues brief, default are local to this host" in text


@on_durable_stores
def test_dispatch_and_show(lab, store_url):
    payload = '\ufeff{"label": "é \\u001b[2J",\r\n "raises": ["error"]}\r\n'
    sent = lab.app("job:dispatch", "step:async", "--payload", "-", input=payload)
    job_id = sent.stdout.strip()
    banner = lab.burst().stderr
    shown = lab.app("job:show", job_id, "--json")
    job = json.loads(shown.stdout)
    assert (job["id"], job["name"], job["queue"], job["status"]) == (
        job_id,
        "step:async",
        "default",
        "Failed",
    )
    assert (job["payload"]["label"], job["result"]) == ("é \x1b[2J", None)
    assert job["error"] == job["attempts"][0]["error"] == "ValueError: it broke"
    text = lab.app("job:show", job_id).stdout
    assert "Attempt 1: failed" in text
    assert "\x1b" not in text
    for notes in (sent.stderr, banner, shown.stderr):
        assert ("local to this host" in notes) == store_url.startswith("sqlite")


def test_wait_prints_the_result_or_the_failure(lab):
    lab.worker()
    done = lab.app("job:dispatch", "text:repeat", "--payload", "3", "--wait")
    assert done.stdout.splitlines()[1] == '"xxx"'
    payload = '{"raises": ["error"]}'
    failed = lab.app("job:dispatch", "step:sync", "--payload", payload, "--wait", status=1)
    assert failed.stderr.endswith("failed: ValueError: it broke\n")


def test_an_id_in_two_queues_needs_the_queue(lab, step):
    for job in (lab.jobs.step_high, lab.jobs.step_low):
        job.dispatch(step(), id="same")
    assert "is in high and low; choose one" in lab.app("job:show", "same", status=2).stderr
    assert "step:low" in lab.app("job:show", "same", "-q", "low").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["worker", "--queue", "hihg"], 2, 'unknown queue "hihg"; did you mean "high"?'),
        (["worker", "--timeout", "soon"], 2, "--timeout must be a duration"),
        (["worker", "-c", "0"], 2, "--concurrency"),
        (["job:dispatch", "step:asinc"], 2, 'did you mean "step:async"?'),
        (["job:dispatch", "text:repeat"], 2, "needs a payload; give it with --payload"),
        (["job:dispatch", "step:sync", "--payload", "{"], 2, "Invalid JSON"),
        (["job:dispatch", "step:sync", "--payload", '{"gate": 1}'], 2, "gate: Input should be"),
        (["job:show", "nope"], 1, "no job 'nope'"),
    ],
)
def test_expected_failures_are_short(lab, arguments, status, message):
    error = lab.app(*arguments, status=status).stderr
    assert message in error
    assert "Traceback" not in error


def test_the_script_works_from_anywhere_and_through_a_link(lab, tmp_path):
    (tmp_path / "link").symlink_to(lab.root / "bin" / "app")
    (tmp_path / "json.py").write_text("raise SystemExit('the current directory is not searched')")
    facts = json.loads(lab.run("./link", "about", "--json", cwd=tmp_path).stdout)
    assert facts["root"] == str(lab.root)


def test_the_script_finds_the_projects_python(shop, tmp_path):
    shop.generate()

    def fake_python(folder):
        python = folder / "bin" / "python"
        python.parent.mkdir(parents=True)
        python.write_text(f'#!/bin/sh\n[ "$2" = -c ] || echo {folder.name}\n')
        python.chmod(0o755)
        return python

    env = {"FORJ_PYTHON": None, "PATH": f"{TOOLS}:{os.defpath}"}
    assert shop.app("about", env=env).stdout.startswith("shop, in")
    fake_python(tmp_path / ".venv")
    assert shop.app("about", env=env).stdout == ".venv\n"
    env["VIRTUAL_ENV"] = str(fake_python(tmp_path / "active").parents[1])
    assert shop.app("about", env=env).stdout == "active\n"
    env["FORJ_PYTHON"] = str(fake_python(tmp_path / "chosen"))
    assert shop.app("about", env=env).stdout == "chosen\n"
    error = shop.app("about", env={"FORJ_PYTHON": "false"}, status=2).stderr
    assert "with the package forj-jobs" in error


def test_forj_passes_commands_to_the_app(lab):
    facts = json.loads(lab.forj("about", "--json", cwd=lab.root / "lab").stdout)
    assert facts["app"] == "lab"
    assert "--burst" in lab.forj("worker", "--help").stdout
    assert "did you mean" in lab.forj("--app", "lab", "worker", "-q", "hihg", status=2).stderr
