"""A producer that is killed in the middle of a batch, while it commits one order after another.

Its argument numbers all its payloads.
"""

import itertools
import sys
from collections.abc import Iterator

from sqlalchemy.orm import sessionmaker

import forj
from forj.integrations.sqlalchemy import on_commit
from storm.database import connect, orders
from storm.jobs import Work
from storm.wiring import SyncJobs

jobs, work = SyncJobs(), Work(number=int(sys.argv[1]), seconds=0, plan="succeed")


def members() -> Iterator[forj.Step[int]]:
    yield from [jobs.work_async.step(work)] * 1_200
    sessions = sessionmaker(connect())
    for count in itertools.count():
        with sessions.begin() as session:
            handle = on_commit(session, jobs.work_sync.step(work))
            session.execute(orders.insert().values(job_id=handle.id))
        if count == 20:
            print("halfway", flush=True)


jobs.batch(
    members(), then=jobs.work_async.step(work), on_failure=jobs.work_sync.step(work)
).dispatch()
