"""Huey: threads, no results. At most once: it removes a job before running it."""

import time

from huey import RedisHuey, SqliteHuey
from probe import PAUSE, URL, hit

if URL.startswith("sqlite"):
    huey = SqliteHuey("bench", filename=URL.removeprefix("sqlite:///"), results=False)
else:
    huey = RedisHuey("bench", url=URL, results=False)


@huey.task()
def job(user_id, template):
    if PAUSE:
        time.sleep(PAUSE)
    hit(user_id, template)


def enqueue(payload):
    job(**payload)


def work(concurrency):
    huey.create_consumer(workers=concurrency, periodic=False).run()
