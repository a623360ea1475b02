"""A Django project's own installed apps are scanned, without being listed in pyproject.toml."""

import pytest

from forj.codegen.config.reader import load_project
from forj.codegen.diagnostics import BuildFailed
from forj.codegen.scaffold.init import initialise

PYPROJECT = '[tool.forj]\napp = "site"\npackage = "config"\ndjango = "config.settings"\n'
JOB = 'import forj\n@forj.job("polls:close")\ndef close() -> None: ...\n'
FILES = {
    "pyproject.toml": PYPROJECT,
    "config/__init__.py": "",
    "polls/__init__.py": "",
    "polls/apps.py": 'class PollsConfig(AppConfig):\n    name = "polls"',
    "src/apps/__init__.py": "",
    "src/apps/blog/__init__.py": "",
    "src/apps/blog/apps.py": "class Config(AppConfig):\n    name = __package__",
    "tests/__init__.py": "",
    "allauth/templates/login.html": "",
}
BOTH = ("apps.blog", "polls")


def installed(project):
    return load_project(project.root).main_app.installed


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('INSTALLED_APPS = ["django.contrib.auth", "polls", "apps.blog"]', BOTH),
        ('INSTALLED_APPS = ("polls.apps.PollsConfig", "apps.blog.apps.Config")', BOTH),
        ('OWN = ["polls"]\nINSTALLED_APPS: list[str] = [*OWN] + list(("apps.blog",))', BOTH),
        ('INSTALLED_APPS = []\nINSTALLED_APPS += ["polls"]\nINSTALLED_APPS += "apps.blog",', BOTH),
        ('INSTALLED_APPS = ["polls"]\nif DEBUG:\n    INSTALLED_APPS.insert(0, "apps.blog")', BOTH),
        (
            'try:\n    INSTALLED_APPS = ["polls"]\nexcept E:\n    INSTALLED_APPS = ["apps.blog"]',
            BOTH,
        ),
        ('A = ["polls"]\nINSTALLED_APPS = ["apps.blog"] + [a for a in A if a]', BOTH),
        ('INSTALLED_APPS = ["polls"]\nINSTALLED_APPS = ["apps.blog"]', ("apps.blog",)),
        ('INSTALLED_APPS = ["polls", "apps"]\nINSTALLED_APPS.remove("polls")', ("apps",)),
        ('INSTALLED_APPS = ["apps.blog", "apps", "config"]', ("apps",)),
        ('INSTALLED_APPS = ["tests", "allauth", "", "../polls", "a..b", 7]', ()),
        ('OTHER = ["polls"]\nINSTALLED_APPS = discover()\nraise SystemExit', ()),
        ("INSTALLED_APPS = [", ()),
    ],
)
def test_ways_to_write_the_setting(project, settings, expected):
    assert installed(project.write(FILES | {"config/settings.py": settings})) == expected


@pytest.mark.parametrize(
    "production",
    [
        'from .base import *\nINSTALLED_APPS += ["apps.blog"]',
        'from config.settings.base import INSTALLED_APPS as A\nINSTALLED_APPS = A + ["apps.blog"]',
        'from . import base\nINSTALLED_APPS = [*base.INSTALLED_APPS, "apps.blog"]',
    ],
)
def test_split_settings(project, production):
    files = {
        "config/settings/__init__.py": "if LIVE:\n    from .production import *",
        "config/settings/base.py": 'from . import *\nINSTALLED_APPS = ["polls"]',
        "config/settings/production.py": production,
    }
    assert installed(project.write(FILES | files)) == BOTH


@pytest.mark.parametrize(
    "more", ['exclude = ["polls/**"]', '[tool.forj.apps.b]\npackage = "polls"']
)
def test_an_app_that_is_excluded_or_another_apps_is_left_alone(project, more):
    settings = 'INSTALLED_APPS = ["polls", "apps.blog"]'
    project.write(FILES | {"pyproject.toml": PYPROJECT + more, "config/settings.py": settings})
    assert installed(project) == ("apps.blog",)


def test_the_build_cache_notices_a_change_of_the_setting(project):
    files = {"polls/jobs.py": JOB, "config/settings.py": "from shared import *"}
    project.write(FILES | files | {"shared.py": 'INSTALLED_APPS = ["polls"]'}).forj("generate")
    assert "polls:close" in project.read("config/wiring/manifest.py")
    project.write({"shared.py": "INSTALLED_APPS = []"})
    assert "not-scanned" in project.forj("generate", status=1).stderr


def test_the_advice_for_another_package_lists_no_installed_app(project):
    files = {"polls/jobs.py": JOB, "config/settings.py": 'INSTALLED_APPS = ["apps.blog"]'}
    with pytest.raises(BuildFailed) as raised:
        project.write(FILES | files).generate()
    assert 'package = ["config", "polls"]' in raised.value.report()


def test_init_lists_only_what_is_not_installed(project):
    files = {
        "pyproject.toml": "",
        "manage.py": 'os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")',
        "config/settings.py": 'INSTALLED_APPS = ["polls", "apps.blog"]',
        "src/apps/blog/jobs.py": JOB,
        "tools/jobs.py": JOB.replace("polls", "tools"),
    }
    initialise(project.write(FILES | files).root, None, [])
    assert 'package = ["config", "tools"]' in project.read("pyproject.toml")
    assert "polls:close" in project.read("config/wiring/manifest.py")
