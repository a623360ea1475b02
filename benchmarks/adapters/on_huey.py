"""Huey: threads, no results. At most once: it removes a job before running it."""

import time

from huey import RedisHuey, SqliteHuey
from huey.storage import SqliteStorage
from probe import PAUSE, URL, VARIANT, hit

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


def sync_as_forj_does():
    """huey syncs every removal to disk. Its one option would leave dispatches unsynced too."""
    connect = SqliteStorage._create_connection

    def connect_lightly(storage):
        (connection := connect(storage)).execute("PRAGMA synchronous = NORMAL")
        return connection

    SqliteStorage._create_connection = connect_lightly


def work(concurrency):
    if VARIANT == "matched":
        sync_as_forj_does()
    huey.create_consumer(workers=concurrency, periodic=False).run()
