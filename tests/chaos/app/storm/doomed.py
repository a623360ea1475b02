"""A producer that is killed in the middle of a batch. Its argument numbers all its payloads."""

import sys
import time
from collections.abc import Iterator

import forj
from storm.jobs import Work
from storm.wiring import SyncJobs

jobs, work = SyncJobs(), Work(number=int(sys.argv[1]), seconds=0, plan="succeed")


def members() -> Iterator[forj.Step[int]]:
    yield from [jobs.work_async.step(work)] * 1_200
    print("halfway", flush=True)
    time.sleep(600)


jobs.batch(
    members(), then=jobs.work_async.step(work), on_failure=jobs.work_sync.step(work)
).dispatch()
