"""What `forj import:celery` does with the code that the sample project lacks."""

import re

import pytest

from forj.codegen.celery.rewrite import plan_move
from forj.codegen.config.project import Project
from forj.core.errors import InvalidPayload
from forj.core.serialization.codec import Codec

TASKS = """\
from celery import shared_task

@shared_task
def add(x: int, y: int = 1):
    print(x + y)
"""


def move(project, files):
    project.write({"shop/__init__.py": "", "shop/tasks.py": TASKS, **files})
    planned = plan_move(Project(project.root, (), ()), ["shop"], "shop.wiring")
    after = {path.name: tree.bytes for path, (_, tree) in planned.files.items()}
    return after, [
        f"{each.site.path}:{each.site.line}: {each.problem}" for each in planned.findings
    ]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("add.apply_async(args, kwargs)", "jobs.shop_add.dispatch(*args, **kwargs)"),
        ("add.apply_async((1, *rest), None)", "jobs.shop_add.dispatch(1, *rest)"),
        ("add.apply_async((1,), expires=60)", "jobs.shop_add.dispatch(1, expires=60)"),
        ("add.delay_on_commit(1)", "on_commit(jobs.shop_add.step(1))"),
        ("t.on_commit(lambda: add.delay(1))", "t.on_commit(lambda: jobs.shop_add.dispatch(1))"),
        ("t.on_commit(partial(add.delay, 1))", "t.on_commit(partial(jobs.shop_add.dispatch, 1))"),
        ("jobs = add.delay(1).task_id", "jobs = forj_jobs.shop_add.dispatch(1).id"),
        ("add = queue; add.delay(1)", None),
    ],
)
def test_a_call(project, call, expected):
    view = f"from functools import partial\nfrom .tasks import add\n\ndef view():\n    {call}\n"
    after, _ = move(project, {"shop/views.py": view})
    if expected is None:
        assert after.keys() == {"tasks.py"}
    else:
        assert after["views.py"].decode().endswith(f"    {expected}\n")
        assert b"import add" not in after["views.py"]


@pytest.mark.parametrize(
    ("path", "code", "problem"),
    [
        ("shop/a.py", "HANDLERS = [add]", "it is used as a value"),
        ("shop/a.py", "def f(): return add.delay(1)", "its AsyncResult is used for more"),
        ("shop/a.py", "add.apply_async((1,), link=other)", "the option link has no exact"),
        ("shop/a.py", "try: add.delay(1).get()\nexcept KeyError: pass", "which is caught here"),
        ("shop/a.py", "add.apply_async((1,), expires=noon())", "expires is no constant number"),
        ("shop/a.py", "add.apply_async((1,), expires=9, countdown=5)", "includes this delay"),
        ("shop/a.py", "add.apply_async(**options)", "these options have no names"),
        ("tests/test_a.py", 'patch("shop.tasks.add.delay")', "it is named in a string"),
        ("shop/a.py", "add.delay(1", "a file that cannot be parsed may use it"),
        (
            "settings.py",
            "CELERY_TASK_TIME_LIMIT = int(input())",
            "int(input()) is known only at run",
        ),
        ("shop/a.py", 'patch("shop.a.add.delay")', "it is named in a string"),
        ("shop/a.py", 'from shop import a; patch.object(a, "add")', "it is named in a string"),
        ("shop/a.py", "id = add.delay(1).id; app.AsyncResult(id)", "its id may reach shop/a.py:2"),
        ("shop/a.py", "add.delay('1')", "'1' does not fit x: int"),
        ("shop/a.py", "add.delay_on_commit(1, y=None)", "None does not fit y: int"),
        ("shop/a.py", "add.apply_async((1, [2]))", "[2] does not fit y: int"),
        ("shop/a.py", "add.apply_async(kwargs={'x': str(1)})", "str(1) does not fit x: int"),
        (
            "shop/a.py",
            "from functools import partial; t.on_commit(partial(add.delay, 'a'))",
            "'a' does not fit x: int",
        ),
        ("shop/a.py", "app.Task = ContextTask", "task_cls has no exact counterpart"),
    ],
)
def test_what_keeps_a_task_on_celery(project, path, code, problem):
    after, findings = move(project, {path: f"from shop.tasks import *  # of Celery\n{code}\n"})
    assert after == {}
    assert any(each.startswith(f"{path}:") and problem in each for each in findings), findings


@pytest.mark.parametrize(
    ("task", "problem"),
    [
        ("def f(self, user: Model): ...", "Model is not a type that a job stores"),
        ("def f(self, ids: Iterable[int]): ...", "Iterable[int] is not a type that a job stores"),
        ("def f(self) -> Model: ...", "Model is not a type that a job stores"),
        ("def f(self): self.max_retries = 9", "self.max_retries has no exact counterpart"),
        ("def f(self) -> None: return {'sent': 1}", "5: it returns a value, and is annotated"),
        ("def f(self) -> 'None': return send()", "it returns a value, and is annotated -> None"),
        ("def f(self) -> int: return None", "None does not fit -> int"),
        ("def f(self, n: int = None): ...", "None does not fit n: int"),
        ("def f(self, ids: list[int]): ...\nf.delay((1, 2))", "6: (1, 2) does not fit ids: list"),
        ("@locked\ndef f(self): ...", "another decorator is given self"),
    ],
)
def test_a_task_that_stays(project, task, problem):
    head = "from typing import Iterable\nfrom celery import shared_task\nclass Model: ...\n"
    after, findings = move(project, {"shop/tasks.py": f"{head}@shared_task(bind=True)\n{task}\n"})
    assert after == {}
    assert any(problem in each for each in findings), findings


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("CELERY_TASK_ALWAYS_EAGER = True", "a job is not run eagerly"),
        ("CELERY_TASK_SERIALIZER = 'pickle'", "a job's data is not pickled"),
        ("INSTALLED_APPS = ['django_celery_beat']", "a schedule that is kept in a database"),
        ("app.send_task(f'shop.tasks.{name}')", "a task whose name is not written here"),
        ("add.apply_async((1,), task_id='a')", "when its id is sent again"),
    ],
)
def test_what_is_listed_as_different(project, code, problem):
    after, findings = move(project, {"shop/a.py": f"from shop.tasks import add\n{code}\n"})
    assert "tasks.py" in after
    assert any(each.startswith("shop/a.py:2:") and problem in each for each in findings), findings


@pytest.mark.parametrize(
    ("options", "moves"), [("", True), ("countdown=5", False), ("expires=None", False)]
)
def test_a_tasks_expiry_moves_unless_a_call_changes_its_meaning(project, options, moves):
    tasks = TASKS.replace("@shared_task", "@shared_task(expires=2 * 60)")
    after, findings = move(project, {"shop/tasks.py": f"{tasks}add.apply_async((1,), {options})\n"})
    assert (b"expires=2 * 60" in after.get("tasks.py", b"")) == moves
    assert any("also drops a retry" in each for each in findings) == moves


@pytest.mark.parametrize(
    "annotation",
    [
        *("int", "float", "bool", "str", "str | None", "Any", "UUID", "date", "Decimal"),
        *("list[int]", "List[str]", "tuple[int, ...]", "set[int]", "dict[str, list[int]]"),
    ],
)
def test_a_value_is_listed_only_if_a_dispatch_would_refuse_it(project, annotation):
    values = ["1", "-1.0", "True", "'1'", "None", "[1]", "['1']", "(1,)", "{1}", "{'a': [1]}"]
    values += ["{'a': (1,)}", "{1: [1]}", "str(1)", "[]"]
    head = "from typing import Any, List; from uuid import UUID; from datetime import date\n"
    head += "from decimal import Decimal\n"
    task = f"from celery import shared_task\n@shared_task\ndef f(x: {annotation}): ...\n"
    calls = "".join(f"f.delay({value})\n" for value in values)
    _, findings = move(project, {"shop/tasks.py": head + task + calls})
    listed = [values[int(each.split(":")[1]) - 6] for each in findings if "does not fit" in each]
    assert bool(listed) == (annotation != "Any")
    names = {}
    exec(head, names)
    codec = Codec(eval(annotation, names), "it")
    for value in listed:
        with pytest.raises(InvalidPayload):
            codec.encode(eval(value), 1_000)


@pytest.mark.parametrize(
    "task",
    [
        "def f(self) -> None: return None",
        "def f(self) -> None: return self.retry()",
        "def f(self) -> list[int]: return 1, 2",
        "def f(self, a: int, b: str = ''): ...\nf.delay(*pair, 'b'); f.delay(1, b=name)",
    ],
)
def test_values_that_may_fit_keep_no_task(project, task):
    head = "from celery import shared_task\n@shared_task(bind=True)\n"
    after, findings = move(project, {"shop/tasks.py": f"{head}{task}\n"})
    assert "tasks.py" in after, findings


def test_forj_check_finds_a_wrong_call_as_the_advice_says(project):
    call = "def view(number: str) -> None:\n    add.delay(number)\n"
    project.write({"shop/__init__.py": "", "shop/tasks.py": TASKS + call})
    shown = project.forj("import:celery", "shop", "--write").stdout
    assert "arguments are validated" in shown and "`forj check` finds the wrong calls" in shown
    project.forj("init", "--package", "shop")
    project.forj("lock")
    checked = project.forj("check", status=1)
    assert 'incompatible type "str"; expected "int"' in checked.stdout + checked.stderr


def test_no_comment_is_lost(project):
    tasks = """
        import os

        # Why Celery.
        from celery import shared_task  # beside an import

        @shared_task(bind=True)
        def add(
            self,  # the task
            x: int,
        ):
            raise self.retry(
                # a while
                countdown=5,  # seconds
            )

        def view():
            add.apply_async((1,),  # one
                            countdown=2)
    """
    after, _ = move(project, {"shop/tasks.py": tasks})
    text = after["tasks.py"].decode()
    assert sorted(re.findall("#.*", text)) == sorted(re.findall("#.*", tasks))
    assert "    # a while\n    # seconds\n    raise forj.Retry(after=5)\n" in text


def test_retries_keep_their_meaning(project):
    tasks = """
        from urllib import error
        from celery import shared_task

        @shared_task(bind=True, max_retries=7, autoretry_for=(error.URLError,))
        def fetch(self):
            self.retry(max_retries=None, countdown=None)

        @shared_task(bind=True, max_retries=8)
        def count(self):
            print(self.max_retries)
    """
    text = move(project, {"shop/tasks.py": tasks})[0]["tasks.py"].decode()
    assert re.findall(r"retries=(\w+)", text) == ["7", "8"]
    assert "raise forj.Retry(after=180)" in text
    assert "except error.URLError as retried_error:" in text


def test_a_later_run_uses_the_names_that_an_earlier_one_added(project):
    head = "from shop.wiring import SyncJobs\nfrom forj.integrations.django import on_commit\n"
    view = f"from .tasks import add\n{head}\njobs = SyncJobs()\nadd.delay_on_commit(1)\n"
    after, _ = move(project, {"shop/views.py": view})
    expected = f"{head}\njobs = SyncJobs()\non_commit(jobs.shop_add.step(1))\n"
    assert after["views.py"].decode() == expected


def test_django_settings_outside_the_package(project):
    settings = """
        from celery.schedules import crontab

        TIME_ZONE = "Asia/Tokyo"
        CELERY_TASK_TIME_LIMIT = 5 * 60
        CELERY_BEAT_SCHEDULE = {"add": {"task": "shop.tasks.add", "schedule": crontab(minute=0)}}
    """
    tasks = TASKS.replace("x: int,", "x: int = 0,")
    after, _ = move(project, {"site/settings.py": settings, "shop/tasks.py": tasks})
    assert b"timeout=300" in after["tasks.py"]
    assert b'forj.Cron("0 * * * *", tz="Asia/Tokyo", overlap=True)' in after["tasks.py"]
    assert after["settings.py"].endswith(b"CELERY_BEAT_SCHEDULE = {}\n")


def test_several_entries_and_their_arguments(project):
    settings = """
        CELERY_BEAT_SCHEDULE = {
            "a": {"task": "shop.tasks.add", "schedule": 60, "args": (1, 2)},
            "b": {"task": "shop.tasks.add", "schedule": 90, "args": [3], "kwargs": {"y": 4}},
        }
    """
    tasks = TASKS.replace("@shared_task\ndef add(", "@shared_task(bind=True)\ndef add(self, ")
    after, _ = move(project, {"settings.py": settings, "shop/tasks.py": tasks})
    expected = """
    schedule=(
        forj.Every("1m", overlap=True, payload={"x": 1, "y": 2}),
        forj.Every("1m30s", overlap=True, payload={"x": 3, "y": 4}),
    ),
"""
    assert expected in after["tasks.py"].decode()
    assert after["settings.py"] == b"CELERY_BEAT_SCHEDULE = {}\n"
    after, findings = move(project, {"settings.py": settings.replace('"y"', '"x"')})
    assert after == {} and "do not fit its parameters" in findings[0]


def test_a_file_keeps_its_encoding_line_endings_and_tabs(project):
    text = "# coding: latin-1\n# caf\xe9\n" + TASKS.replace("    ", "\t")
    text = text.replace("@shared_task", "@shared_task(autoretry_for=(OSError,))")
    after, _ = move(project, {"shop/tasks.py": text.replace("\n", "\r\n").encode("latin-1")})
    assert b"# caf\xe9\r\n" in after["tasks.py"]
    assert b"\ttry:\r\n\t\tprint(x + y)\r\n" in after["tasks.py"]
    assert b"\n" not in after["tasks.py"].replace(b"\r\n", b"")
    assert b"    " not in after["tasks.py"]


def test_a_package_that_does_not_exist(project):
    assert "there is no package shpo" in project.forj("import:celery", "shpo", status=2).stderr


def test_a_django_project_gets_the_wiring_and_not_one_of_its_apps(project):
    manage = 'os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")\n'
    files = {"manage.py": manage, "mysite/__init__.py": "", "mysite/settings.py": ""}
    project.write({**files, "shop/__init__.py": "", "shop/tasks.py": f"{TASKS}add.delay(1)\n"})
    shown = project.forj("import:celery", "shop", "--write").stdout
    assert "forj init --package mysite --package shop\n" in shown
    assert "from mysite.wiring import SyncJobs" in project.read("shop/tasks.py")
