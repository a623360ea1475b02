"""The fixtures, as pytest finds them in other projects."""

import sys

import pytest

SHOP = {
    "pyproject.toml": """
        [project]
        name = "shop"
        [tool.forj.apps.admin]
        package = "office"
    """,
    "src/shop/__init__.py": "",
    "src/shop/jobs.py": """
        import asyncio
        from collections.abc import AsyncIterator

        import forj

        loops = []

        class Mailer:
            name = "real"

        @forj.provider
        async def mailer() -> AsyncIterator[Mailer]:
            loops.append(asyncio.get_running_loop())
            yield Mailer()
            loops.append(asyncio.get_running_loop())

        @forj.job("mail:send")
        async def send(mailer: Mailer) -> str:
            return mailer.name
    """,
    "src/office/__init__.py": "",
    "src/office/jobs.py": 'import forj\n@forj.job("desk:tidy")\ndef tidy() -> None: ...',
}


def run_pytest(project, tests, *options, status=0):
    project.write({"tests/test_it.py": tests})
    command = (sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest")
    return project.run(*command, *options, status=status).stdout


@pytest.fixture
def shop(project):
    return project.write(SHOP).generate()


def test_providers_and_several_apps(shop):
    tests = """
        from types import SimpleNamespace

        import forj
        import pytest

        def sent(test):
            from shop.wiring import SyncJobs

            handle = SyncJobs().mail_send.dispatch()
            assert len(test.drain()) == 1
            return handle.result()

        def test_the_main_app(forj_harness):
            assert sent(forj_harness) == "real"

        class TestReplaced:
            @pytest.fixture
            def forj_providers(self):
                return {"mailer": SimpleNamespace(name="fake")}

            def test_it(self, forj_harness):
                assert sent(forj_harness) == "fake"

        @pytest.mark.parametrize("forj_app", ["admin"])
        def test_two_apps(forj_harness, open_forj_harness):
            forj_harness.sync_jobs.desk_tidy.dispatch()
            assert sent(open_forj_harness("shop", mailer=SimpleNamespace(name="own"))) == "own"
            assert len(forj_harness.drain()) == 1

        def test_mistakes(open_forj_harness):
            with pytest.raises(forj.InvalidOption, match='did you mean "mailer"'):
                open_forj_harness(mailr=None)
            with pytest.raises(forj.ConfigError, match='did you mean "admin"'):
                open_forj_harness("admn")
    """
    assert "4 passed" in run_pytest(shop, tests)


@pytest.mark.parametrize(
    "mark", ["anyio", "asyncio", 'asyncio(loop_scope="module")'], ids=["anyio", "asyncio", "module"]
)
def test_an_async_test_shares_its_loop_with_providers(shop, mark):
    tests = f"""
        import asyncio

        import pytest

        @pytest.fixture
        def anyio_backend():
            return "asyncio"

        @pytest.mark.{mark}
        @pytest.mark.parametrize("fixture", ["forj_harness", "open_forj_harness"])
        async def test_it(forj_harness, open_forj_harness, fixture):
            from shop.jobs import loops

            test = forj_harness if fixture == "forj_harness" else open_forj_harness()
            await test.jobs.mail_send.dispatch()
            await test.adrain()
            assert loops[-1] is asyncio.get_running_loop()

        def test_they_were_closed_there():
            from shop.jobs import loops

            assert (len(loops), loops[0], loops[2]) == (4, loops[1], loops[3])
    """
    assert "3 passed" in run_pytest(shop, tests)


def test_under_pytest_django(project):
    files = {
        "pyproject.toml": '[tool.forj]\napp = "a"\ndjango = "a.settings"',
        "a/__init__.py": "",
        "a/settings.py": """
            INSTALLED_APPS = ["django.contrib.contenttypes", "forj.integrations.django"]
            DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}
            USE_TZ = True
        """,
        "a/jobs.py": """
            import forj
            from django.contrib.contenttypes.models import ContentType

            @forj.job("a:count")
            def count() -> int:
                return ContentType.objects.filter(app_label="new").count()
        """,
    }
    tests = """
        import pytest
        from django.contrib.contenttypes.models import ContentType
        from django.db import transaction
        from forj.integrations.django import on_commit

        @pytest.mark.parametrize("kind", ["db", "transactional_db"])
        def test_it(forj_harness, request, kind, django_db_setup):
            request.getfixturevalue(kind)
            step = forj_harness.sync_jobs.a_count.step()
            with transaction.atomic():
                ContentType.objects.create(app_label="new")
                handle = on_commit(step)
            with pytest.raises(KeyError), transaction.atomic():
                on_commit(step)
                raise KeyError
            assert (len(forj_harness.drain()), handle.result()) == (1, 1)

        def test_that_makes_the_database(db): ...
    """
    project.write(files).generate()
    assert "3 passed" in run_pytest(project, tests, "--ds=a.settings")


def test_a_project_that_is_not_ready_is_told_what_to_run(project):
    tests = "def test_it(forj_harness): ..."
    assert "run `forj generate`" in run_pytest(project.write(SHOP), tests, status=1)


def test_other_projects_import_nothing_of_forj(project):
    tests = """
        import sys

        def test_it():
            assert "pytest_forj" in sys.modules and "forj" not in sys.modules
    """
    assert "1 passed" in run_pytest(project, tests)
