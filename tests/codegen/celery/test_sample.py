"""A project that really runs under Celery does the same after `forj import:celery --write`."""

import json
import re
import shutil
import sys
from pathlib import Path

from tests.support.projects import TOOLS

STAYING = "take_stock untyped double join index scan urgent count_books polled"


def run_scenario(project, name, *, with_beat):
    journal = project.scratch / name
    journal.mkdir()
    project.env["JOURNAL"] = str(journal)
    # With two threads, Celery may record a retry over the failure that followed it.
    command = ["-A", "library", "worker", "-Q", "celery,mail,reports", "-P", "threads", "-c", "1"]
    processes = [project.spawn(TOOLS / "celery", *command, "--without-mingle", "--without-gossip")]
    processes.append(
        project.spawn(TOOLS / "celery", "-A", "library", "beat") if with_beat else project.worker()
    )
    outcome = json.loads(project.run(sys.executable, "scenario.py").stdout)
    for process in processes:
        process.kill_group()
    return outcome


def test_the_sample_gives_the_same_results_before_and_after(project, redis_server):
    shutil.copytree(Path(__file__).with_name("sample"), project.root, dirs_exist_ok=True)
    project.env["BROKER"] = redis_server.url
    before = run_scenario(project, "before", with_beat=True)
    assert before[1] == [True] * 4
    assert (before[0][0], before[2]["give_up"], before[2]["crash"]) == ("2030-01-22", 4, 2)

    original = project.read("library/mail/tasks.py")
    shown = project.forj("import:celery", "library").stdout
    assert project.read("library/mail/tasks.py") == original
    assert "25 of 34 tasks can move" in shown
    listed = re.findall(r"(?m)^\S+\.py:\d+: (\w+): ", shown.partition("These stay:")[2])
    assert set(listed) == set(STAYING.split())

    written = project.forj("import:celery", "library", "--write").stdout
    for command in re.findall(r"(?m)^  forj ([^:].*)", written.partition("Next:")[2]):
        project.forj(*command.split())
    sample = Path(__file__).with_name("sample")
    names = [path.relative_to(sample) for path in sample.rglob("*.py")]
    texts = [
        "".join((root / name).read_text() for name in names) for root in (sample, project.root)
    ]
    assert sorted(re.findall("#.*", texts[0])) == sorted(re.findall("#.*", texts[1]))
    assert "celery" not in project.read("library/loans/tasks.py")
    schedules = json.loads(project.app("schedule:list", "--json").stdout)
    assert sorted(each["schedule"] for each in schedules) == [
        "30 7,19 * * mon-fri (Europe/Berlin)",
        "every 500ms",
    ]
    assert "0 of 9 tasks can move" in project.forj("import:celery", "library").stdout

    redis_server.client.flushall()
    assert run_scenario(project, "after", with_beat=False) == before
