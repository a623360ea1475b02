"""`forj.Env`: options that are set at deploy time."""

import json
from dataclasses import replace

import pytest

import forj
from forj import Env, runtime
from forj.queues.settings import load_settings

JOB = runtime.JobSpec(
    name="billing:sync",
    handler="shop.sync",
    retries=Env("RETRIES", default=5),
    timeout=Env("TIMEOUT", default="2m"),
    backoff=forj.Backoff(Env("BACKOFF", default=1), maximum=Env("LONGEST", default="1h")),
    limits=(forj.Rate("bank", Env("RATE", default=100), per=Env("PER", default="1m")),),
    schedule=forj.Cron(Env("CRON", default="5 * * * *"), tz=Env("ZONE", default="UTC")),
)


def resolved(root, job=JOB, **environment):
    queues = (runtime.QueueSpec(name="default"),)
    app = runtime.App(
        wiring_version=1, name="shop", wiring="w", root=root, queues=queues, jobs=(job,)
    )
    return load_settings(app, environment).app.jobs[0]


def test_defaults_and_then_dotenv_and_then_the_environment(tmp_path):
    job = resolved(tmp_path, RETRIES="")
    assert (job.retries, job.timeout, job.backoff) == (5, 120, forj.Backoff(1))
    assert job.schedule == forj.Cron("5 * * * *")

    (tmp_path / ".env").write_text('RATE=7\nPER=1.5\nCRON="0 3 * * *" # nightly\nRETRIES=1\n')
    job = resolved(tmp_path, RETRIES=" 9 ", ZONE="Asia/Tokyo", TIMEOUT="0")
    assert (job.retries, job.timeout, job.limits) == (9, 0, (forj.Rate("bank", 7, per=1.5),))
    assert job.schedule == forj.Cron("0 3 * * *", tz="Asia/Tokyo")


def test_a_schedule_can_be_off(tmp_path):
    assert resolved(tmp_path, CRON="OFF").schedule is None
    polling = replace(JOB, schedule=forj.Every(Env("POLL", default="off")))
    assert resolved(tmp_path, polling).schedule is None
    assert resolved(tmp_path, polling, POLL="5m").schedule == forj.Every("5m")


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("RETRIES", "many", "retries must be a whole number"),
        ("RETRIES", "off", "retries must be a whole number"),
        ("TIMEOUT", "-1", "timeout must be from 0"),
        ("LONGEST", "1ms", "must not be below initial"),
        ("RATE", "2.5", "limit must be a whole number"),
        ("PER", "soon", "per must be a duration"),
        ("CRON", "0 25 * * *", "bad hour"),
        ("CRON", "5", "invalid cron expression"),
        ("ZONE", "Asia/Tokio", 'did you mean "Asia/Tokyo"'),
    ],
)
def test_a_bad_value_names_its_variable(tmp_path, name, value, reason):
    with pytest.raises(
        forj.ConfigError, match=f'^{name} is not valid as .*"billing:sync".*{reason}'
    ):
        resolved(tmp_path, **{name: value})


def test_every_problem_is_reported_at_once(tmp_path):
    (tmp_path / ".env").write_text("RATE=0\n")
    with pytest.raises(forj.ConfigError, match=r"(?s)RANK is not set.*RATE in \.env is not valid"):
        resolved(tmp_path, replace(JOB, priority=Env("RANK")))
    (tmp_path / ".env").write_text('CRON="0 3 * * *\n')
    with pytest.raises(forj.ConfigError, match=r"\.env:1: cannot read this line"):
        resolved(tmp_path)


def test_workers_clients_commands_and_the_harness_use_the_values(shop):
    source = """
        import forj

        POLL = forj.Every(forj.Env("POLL", default="1h"))

        @forj.job("a:run", retries=forj.Env("RETRIES"), schedule=POLL)
        def run(ctx: forj.Context) -> int:
            return ctx.retries
    """
    shop.write({"shop/jobs.py": source}).generate().forj("lock")  # which needs no variable
    assert "RETRIES is not set" in shop.app("worker", status=2).stderr
    shop.env |= {"RETRIES": "3", "POLL": "off"}
    assert json.loads(shop.app("about", "--json").stdout)["variables"] == [
        {
            "name": "RETRIES",
            "job": "a:run",
            "option": "retries",
            "value": 3,
            "source": "environment",
        },
        {
            "name": "POLL",
            "job": "a:run",
            "option": "schedule",
            "value": "off",
            "source": "environment",
        },
    ]
    assert json.loads(shop.app("schedule:list", "--json").stdout) == []
    job_id = shop.python("from shop.wiring import *; print(SyncJobs().a_run.dispatch().id)").stdout
    shop.app("worker", "--burst")
    assert json.loads(shop.app("job:show", job_id.strip(), "--json").stdout)["result"] == 3
    shop.python("""
        import os
        from shop.wiring import SyncJobs
        from shop.wiring.testing import harness

        jobs = SyncJobs()
        for retries in (1, 2):
            os.environ["RETRIES"] = str(retries)
            with harness() as test:
                handle = jobs.a_run.dispatch()
                test.drain(over="2h")
                assert (handle.result(), len(test.dispatched(jobs.a_run))) == (retries, 1)
    """)
