"""A project as `startproject` makes it, with the docs' app `accounts` and the app `ledger`."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from forj.codegen.diagnostics import BuildFailed
from tests.support.pages import python_of
from tests.support.projects import REPOSITORY, TOOLS, Project
from tests.support.stores import on_stores

SETTINGS = """
INSTALLED_APPS += ["accounts", "ledger"]
DATABASES["default"]["TEST"] = {"NAME": BASE_DIR / "test.sqlite3"}
DATABASES["other"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "other.sqlite3"}
if "MAILERS" not in globals():  # from Django 6.1, a new project has them, and they print
    EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
"""
URLS = """
from accounts.views import sign_up
from django.urls import path

urlpatterns = [path("", sign_up)]
"""
SIGN_UP = (
    "from django.test import Client; "
    "Client(SERVER_NAME='localhost').post('/', {'name': 'new', 'email': 'new@example.com'})"
)
PACKAGES = ["mysite", "accounts", "ledger"]  # to list where the settings cannot be read
MYPY_CACHE = REPOSITORY / ".mypy_cache" / "django"


def shell(site, source, **options):
    return site.run(sys.executable, "manage.py", "shell", "-c", source, **options)


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    root = tmp_path_factory.mktemp("django")
    site = Project(root, root)
    site.env |= {"DJANGO_SETTINGS_MODULE": None}
    site.run(TOOLS / "django-admin", "startproject", "mysite", ".")
    shutil.copytree(Path(__file__).parent / "ledger", root / "ledger")
    files = {text.split()[1]: text for text in python_of("django.md")}
    settings = site.read("mysite/settings.py") + files.pop("mysite/settings.py") + SETTINGS
    site.write(files)
    site.write({"accounts/__init__.py": "", "mysite/settings.py": settings, "mysite/urls.py": URLS})
    site.forj("init")
    site.run(sys.executable, "manage.py", "migrate", "--run-syncdb")
    return site


@pytest.fixture
def site(_site, project):
    shutil.copytree(_site.root, project.root, dirs_exist_ok=True)
    project.env = dict(_site.env)
    return project


def test_init_finds_the_settings_and_locks_payloads_that_live_beside_models(site):
    assert 'django = "mysite.settings"' in site.read("pyproject.toml")
    assert 'package = "mysite"' in site.read("pyproject.toml")
    assert "ledger:write" in site.read("forj.lock")


def test_the_projects_own_tests_pass(site):
    report = site.run(sys.executable, "manage.py", "test").stderr
    written = re.findall("def test_", site.read("ledger/tests.py") + site.read("accounts/tests.py"))
    assert f"Ran {len(written)} tests" in report


@on_stores("redis")
def test_a_view_and_the_command_line_reach_a_worker(site, store_url):
    site.env["QUEUE_URL"] = store_url
    shell(site, SIGN_UP)
    site.worker("--processes", "1").wait_for("To: new@example.com")
    counted = site.app("job:dispatch", "ledger:write_async", "--payload", '{"text": ""}', "--wait")
    assert counted.stdout.split()[-1] == "1"


def test_generating_needs_no_settings_and_the_variable_overrides_the_key(site):
    (site.root / "mysite/settings.py").rename(site.root / "mysite/production.py")
    site.edit("pyproject.toml", 'package = "mysite"', f"package = {PACKAGES}")
    site.generate()
    assert "correct the key django in pyproject.toml" in site.app("queue:verify", status=2).stderr
    site.app("queue:verify", env={"DJANGO_SETTINGS_MODULE": "mysite.production"})


def test_a_missing_or_bad_key_is_explained(site):
    site.edit("pyproject.toml", 'django = "mysite.settings"', "django = true")
    with pytest.raises(BuildFailed, match="True is not a settings module's name"):
        site.generate()
    site.edit("pyproject.toml", "django = true", "")
    site.edit("pyproject.toml", 'package = "mysite"', f"package = {PACKAGES}")
    assert 'add django = "' in site.generate().app("queue:verify", status=1).stderr


def test_the_migration_matches_the_model_and_the_checks_pass(site):
    site.run(sys.executable, "manage.py", "makemigrations", "--check", "forj")
    site.run(sys.executable, "manage.py", "check", "--fail-level=WARNING")
    (site.root / "ledger/tests.py").unlink()  # which makes mistakes on purpose
    site.forj("check", env={"MYPY_CACHE_DIR": str(MYPY_CACHE)})


def test_a_project_with_no_outbox_still_dispatches_and_is_told_what_to_add(site):
    site.edit("mysite/settings.py", '["forj.integrations.django"]', "[]")
    advice = 'add "forj.integrations.django" to INSTALLED_APPS, and run `manage.py migrate`'
    assert advice in shell(site, SIGN_UP).stderr
    assert "To: new@example.com" in site.app("worker", "--burst").stdout
    checked = site.forj("check", status=1, env={"MYPY_CACHE_DIR": str(MYPY_CACHE)}).stderr
    assert re.search(r"accounts/views.py:5:1: .*\[missing-outbox\]", checked)
    assert advice in checked
    assert advice in site.run(sys.executable, "manage.py", "check").stderr


def test_a_producer_says_so_if_its_workers_would_not_sweep(site):
    site.edit("pyproject.toml", 'django = "mysite.settings"', "")
    site.edit("pyproject.toml", 'package = "mysite"', f"package = {PACKAGES}")
    assert "do not sweep the outbox" in shell(site.generate(), SIGN_UP).stderr


def test_each_database_is_swept_and_one_with_no_table_is_explained(site):
    crash = """if True:
        import os
        from django.db import transaction
        from forj.integrations.django import on_commit
        from ledger.models import Note
        from mysite.wiring import SyncJobs

        with transaction.atomic("other"):
            transaction.on_commit(lambda: os.kill(os.getpid(), 9), using="other")
            on_commit(SyncJobs().ledger_write.step(Note(text="")), using="other")
    """
    assert "Run `manage.py migrate --database=other`" in shell(site, crash, status=1).stderr
    assert "outbox" not in site.app("worker", "--burst").stderr
    site.run(sys.executable, "manage.py", "migrate", "--database=other")
    shell(site, crash, status=-9)
    site.app("worker", "--burst")
    count = "from ledger.models import Entry; print(Entry.objects.count())"
    assert shell(site, count).stdout.split()[-1] == "1"


def test_other_projects_import_nothing_of_django(lab):
    lab.python("""
        import sys
        from lab.wiring.testing import harness

        with harness() as test:
            test.drain()
        assert not [name for name in sys.modules if "django" in name or "asgiref" in name]
    """)
