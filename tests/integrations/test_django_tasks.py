"""Django's tasks API in a project as `startproject` makes it, with the docs' app and `errands`.

Each test runs on the backport. From Django 6 it also runs on Django's own, which is what
`make test-newest` is for.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import django
import pytest

from forj.integrations.django.task_backend.calls import job_priority
from tests.integrations.test_django import shell
from tests.support.pages import python_of
from tests.support.projects import TOOLS, Project
from tests.support.stores import on_stores
from tests.support.waiting import wait_until

LIBRARIES = ["django_tasks", *(["django.tasks"] if django.VERSION >= (6,) else [])]
SETTINGS = """
INSTALLED_APPS += ["accounts", "errands", "django_tasks"]
DATABASES["default"]["TEST"] = {"NAME": BASE_DIR / "test.sqlite3"}
DATABASES["other"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "other.sqlite3"}
TASKS["patient"] = TASKS["default"] | {"OPTIONS": {"retries": 40, "backoff": "1m"}}
TASKS["hasty"] = TASKS["default"] | {"OPTIONS": {"timeout": "200ms"}}
TASKS["immediate"] = {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"}
"""
PRELUDE = "from errands.tasks import *; from errands.elsewhere import tidy\n"
STORE = """
from forj.core.records import Header
from forj.drivers.protocol.jobs import NewJob
from mysite.wiring import SyncJobs

call = b'{"args": [], "kwargs": {}, "backend": "default", "priority": 0, "run_after": null}'
jobs = [NewJob(str(number), Header(name), call) for number, name in enumerate(%r)]
SyncJobs()._manager().queue("default").jobs.push(jobs)
"""


def printed(site, source):
    return json.loads(shell(site, f"import json\n{PRELUDE}{source}").stdout.splitlines()[-1])


def enqueue(site, *calls):
    return printed(site, f"print(json.dumps([each.id for each in [{', '.join(calls)}]]))")


@pytest.fixture(scope="module", params=LIBRARIES)
def _site(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("tasks")
    site = Project(root, root)
    site.env |= {"DJANGO_SETTINGS_MODULE": None}
    site.run(TOOLS / "django-admin", "startproject", "mysite", ".")
    files = {text.split()[1]: text for text in python_of("django-tasks.md")}
    files["mysite/settings.py"] = site.read("mysite/settings.py") + files["mysite/settings.py"]
    files["mysite/settings.py"] += SETTINGS
    files["accounts/__init__.py"] = ""
    for path in Path(__file__).with_name("errands").glob("*.py"):
        files[f"errands/{path.name}"] = path.read_text()
    site.write({name: text.replace("django.tasks", request.param) for name, text in files.items()})
    site.forj("init")
    site.forj("make:queue", "emails")
    site.run(sys.executable, "manage.py", "migrate")
    return site


@pytest.fixture
def site(_site, project):
    shutil.copytree(_site.root, project.root, dirs_exist_ok=True)
    project.env = dict(_site.env)
    return project


def test_the_projects_own_tests_pass(site):
    report = site.run(sys.executable, "manage.py", "test").stderr
    written = site.read("errands/tests.py") + site.read("accounts/tests.py")
    assert f"Ran {len(re.findall('def test_', written))} tests" in report


def test_priorities_keep_their_order_and_fill_the_range():
    mapped = [job_priority(priority) for priority in range(100, -101, -1)]
    assert (mapped, set(mapped), job_priority(0)) == (sorted(mapped), set(range(100)), 50)


@on_stores("sqlite", "redis", "postgres")
def test_a_worker_runs_tasks_under_their_own_names(site, store_url):
    site.env["QUEUE_URL"] = store_url
    ids = enqueue(
        site, "tidy.enqueue(7)", "greet.enqueue('Ada')", "count_users.enqueue()", "refuse.enqueue()"
    )
    site.app("queue:verify")
    assert "errands.elsewhere.tidy" in site.app("worker", "--burst").stderr
    read = f"""results = [tidy.get_backend().get_result(each) for each in {ids}]
print(json.dumps([
    [each.return_value for each in results[:3]],
    results[3].errors[0].exception_class_path,
    results[3].worker_ids,
]))"""
    shown = json.loads(site.app("job:show", ids[3], "--json").stdout)
    assert shown["name"] == "errands.tasks.refuse"
    workers = [shown["attempts"][0]["worker"]]
    assert printed(site, read) == [[7, "hello Ada", [1, 0]], "errands.tasks.Refused", workers]


def test_only_tasks_are_imported_or_called(site):
    trap = "open('sprung', 'w')\n"
    site.write(
        {
            "trap/__init__.py": trap,
            "trap/inner.py": f"{trap}from functools import cache as task\n@task\ndef run(): ...",
            "errands/script.py": f"{trap}def run(): ...",
        }
    )
    names = [
        *("trap.run", "trap.inner.run", "trap.inner.deeper.run", "errands.script.run"),
        *("errands.elsewhere.helper", "errands.tasks.house_task", "errands.tasks.echo.func"),
        *("errands.tasks.os.abort", "os.abort", "__main__.main", "abort", "..", "a b.c"),
    ]
    site.python(STORE % names)
    report = json.loads(site.app("queue:verify", "--json", status=1).stdout)
    assert sorted(job["name"] for job in report["unrunnable"]) == sorted(names)
    log = site.app("worker", "--burst").stderr
    assert [name for name in names if f'no handler for "{name}"' not in log] == []
    assert not (site.root / "sprung").exists()


def test_verify_reports_arguments_that_no_longer_fit_and_sql_has_the_name(site):
    enqueue(site, "tidy.enqueue(shelf=7)")
    assert "errands.elsewhere.tidy" in site.app("query", "SELECT name FROM jobs", "--json").stdout
    site.edit("errands/elsewhere.py", "shelf", "drawer")
    (job,) = json.loads(site.app("queue:verify", "--json", status=1).stdout)["unrunnable"]
    assert "the task cannot be called" in job["problem"]


def test_a_task_survives_the_death_of_its_producer_and_of_its_worker(site):
    crash = """from django.db import transaction
with transaction.atomic():
    transaction.on_commit(lambda: os.kill(os.getpid(), 9))
    print(crash_once.enqueue().id, flush=True)"""
    job_id = shell(site, PRELUDE + crash, status=-9).stdout.split()[-1]
    site.env["QUEUE_LEASE"] = "300ms"
    site.start("worker", "--burst").exit_status()
    site.worker().wait_for("succeeded").stop()
    read = f"r = crash_once.get_result({job_id!r}); print([r.return_value, len(r.errors)])"
    assert printed(site, read) == [2, 1]


def test_a_running_task_shows_its_worker_and_can_be_cancelled(site):
    (job_id,) = enqueue(site, "hang_async.using(backend='default').enqueue()")
    read = f"""r = hang_async.get_result({job_id!r})
print(json.dumps([r.status, r.attempts, [e.exception_class.__name__ for e in r.errors]]))"""
    worker = site.worker()
    wait_until(lambda: printed(site, read) == ["RUNNING", 1, []])
    site.app("job:cancel", job_id)
    worker.wait_for("cancelled").stop()
    assert printed(site, read) == ["FAILED", 1, ["JobCancelled"]]


def test_the_setting_alone_is_enough_even_where_pyproject_is_not_deployed(site):
    site.edit("mysite/settings.py", '["forj.integrations.django"]', "[]")
    site.env["QUEUE_URL"] = f"sqlite:///{site.root}/jobs.db"
    (site.root / "pyproject.toml").unlink()
    (job_id,) = enqueue(site, "greet.enqueue('Ada')")
    site.app("worker", "--burst")
    assert "hello Ada" in site.app("job:show", job_id).stdout


def test_each_library_gets_its_own_classes_in_one_project(site):
    for number, library in enumerate(LIBRARIES):
        source = f"from {library} import task\n@task\ndef run(): return {number}\n"
        site.write({f"errands/with_{number}.py": source})
    source = f"""from importlib import import_module
from mysite.wiring.testing import harness
for number, library in enumerate({LIBRARIES}):
    run = import_module(f"errands.with_{{number}}").run
    with harness() as test:
        result = run.enqueue()
        test.drain()
        result.refresh()
    assert type(run).__module__ == type(result).__module__ == f"{{library}}.base"
    assert result.return_value == number"""
    shell(site, source)


def test_the_checks_run_though_nothing_imports_a_task(site):
    site.edit("mysite/settings.py", ', "django_tasks"]', "]")
    site.edit("mysite/settings.py", '"retries": 40', '"retry": 40')
    assert "forj.E003" in site.run(sys.executable, "manage.py", "check", status=1).stderr
