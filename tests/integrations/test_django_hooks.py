"""Hooks that use Django's ORM, inside a `TestCase`, whose rows only its own connection can see."""

import sys

FILES = {
    "pyproject.toml": '[project]\nname = "shop"\n[tool.forj]\ndjango = "shop.settings"\n',
    "shop/settings.py": """
        INSTALLED_APPS = ["shop"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}
    """,
    "shop/models.py": """
        from django.db import models

        class Run(models.Model):
            id = models.TextField(primary_key=True)
            status = models.TextField()
    """,
    "shop/jobs.py": """
        import forj
        from shop.models import Run

        @forj.job("do:echo")
        def echo(payload: str) -> str:
            return payload

        @forj.job("do:tick", schedule=forj.Every("1h"))
        def tick() -> None: ...

        @forj.on_dispatch
        def track(job: forj.Dispatching) -> None:
            Run.objects.create(id=job.id, status="queued")

        @forj.on_outcome
        def record(outcome: forj.Outcome) -> None:
            Run.objects.filter(id=outcome.id).update(status=outcome.kind)

        @forj.on_outcome
        async def shout(outcome: forj.Outcome) -> None:
            run = await Run.objects.aget(id=outcome.id)
            run.status += "!"
            await run.asave()
    """,
    "checks.py": """
        from django.test import TestCase
        from shop.models import Run
        from shop.wiring.testing import harness

        class Tracking(TestCase):
            def test_a_chain_and_a_tick(self):
                with harness() as test:
                    jobs = test.sync_jobs
                    jobs.chain(jobs.do_echo.step("a")).then(jobs.do_echo).dispatch()
                    test.drain(over="1h")
                assert [run.status for run in Run.objects.all()] == ["succeeded!"] * 3

            async def test_an_async_dispatch(self):
                async with harness() as test:
                    handle = await test.jobs.do_echo.dispatch("a")
                    await test.adrain()
                assert (await Run.objects.aget(id=handle.id)).status == "succeeded!"
    """,
}


def test_hooks_use_the_tests_own_connection(shop):
    shop.write(FILES).generate()
    env = {"DJANGO_SETTINGS_MODULE": "shop.settings"}
    done = shop.run(sys.executable, "-m", "django", "test", "checks", env=env)
    assert "Ran 2 tests" in done.stderr
