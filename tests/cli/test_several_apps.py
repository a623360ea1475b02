import json

import pytest

from forj.codegen.config.reader import load_project
from forj.codegen.diagnostics import BuildFailed
from forj.codegen.scaffold.init import initialise
from forj.core.errors import ConfigError

PACKAGES = {"shop/__init__.py": "", "admin/__init__.py": "", "web/__init__.py": ""}
HEAD = '[project]\nname = "shop"\n'


def test_two_apps_share_a_store_and_a_job_name(shop, store_url):
    initialise(shop.root, None, [])
    initialise(shop.root, "admin", ["backoffice"])
    shop.forj("--app", "admin", "make:queue", "audit", "--workers", "2")
    shop.write({".env": f"QUEUE_URL={store_url}\nADMIN_QUEUE_URL={store_url}\nQUEUE_WORKERS=7\n"})

    about = json.loads(shop.forj("about", "--json", "--app", "admin").stdout)
    queues = [(q["physical_name"], q["workers"], q["url"]) for q in about["queues"]]
    assert queues == [("admin.audit", 2, store_url), ("admin.default", 10, store_url)]

    for script in ("app", "admin"):
        payload = json.dumps({"name": script})
        shop.run(f"bin/{script}", "job:dispatch", "hello:world", "--payload", payload)
    for script, other in (("app", "admin"), ("admin", "app")):
        log = shop.run(f"bin/{script}", "worker", "--burst").stderr
        assert f"Hello, {script}!" in log
        assert f"Hello, {other}!" not in log


@pytest.mark.parametrize(
    ("text", "scripts"),
    [
        ("[tool.forj.apps.admin]", ["admin"]),
        (HEAD + "[tool.forj.apps.admin]", ["app", "admin"]),
        (HEAD + '[tool.forj.apps.admin]\npackage = "shop"', ["admin"]),
        ('[project]\nname = "all"\n[tool.forj.apps.admin]\n[tool.forj.apps.web]', ["admin", "web"]),
    ],
)
def test_a_main_app_is_optional(project, text, scripts):
    project.write(PACKAGES | {"pyproject.toml": text}).generate()
    assert [app.script for app in load_project(project.root).apps] == scripts
    assert {path.name for path in (project.root / "bin").iterdir()} == set(scripts)


def test_equal_apps_need_a_choice(project):
    project.write(PACKAGES | {"pyproject.toml": "[tool.forj.apps.admin]\n[tool.forj.apps.web]"})
    assert "choose one with --app: admin, web" in project.forj("worker", status=2).stderr
    with pytest.raises(ConfigError, match='did you mean "admin"'):
        load_project(project.root).select("admni")


@pytest.mark.parametrize(
    ("text", "position"),
    [
        ("[tool.forj.queues.a]\nworkers = 1\n[tool.forj.queues.b]\n  workers = 0", "6:3"),
        ("[tool.forj]\nqueues = { a = { workers = 1 }, b = { workers = 0 } }", "4:39"),
        ("[tool]\nforj.queues.a.workers = 1\nforj.queues.a.wrokers = 1", "5:15"),
        ('readme = """\n[tool.forj]\nap = 1\n"""\n[tool.forj]\n"ap" = 1', "8:1"),
        ('[tool.forj]\nexclude = [\n["a"]\n]\n[tool.forj.apps.admin]', "4:1"),
        ('[tool.forj.apps.admin]\n[tool.forj.apps.web]\npackage = "wbe"', "5:1"),
        ("[tool.forj]\nexclude = [", "4:1"),
        ("\n# caf\xe9", "4:1"),
    ],
)
def test_an_error_points_at_its_key(project, text, position):
    project.write(PACKAGES | {"pyproject.toml": (HEAD + text).encode("latin-1")})
    with pytest.raises(BuildFailed) as raised:
        load_project(project.root)
    assert [str(found.site) for found in raised.value.diagnostics] == [f"pyproject.toml:{position}"]


def test_the_lock_covers_every_app_and_says_so(shop):
    initialise(shop.root, None, [])
    initialise(shop.root, "admin", ["backoffice"])
    assert "covers every app" in shop.forj("lock", "--app", "admin").stderr
    again = shop.forj("lock")
    assert (again.stdout, again.stderr) == ("forj.lock is up to date.\n", "")
    assert 'did you mean "admin"' in shop.forj("--app", "admni", "check", status=2).stderr
