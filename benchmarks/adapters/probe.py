"""The body of every handler. It reports to the rig through a pipe."""

import itertools
import os
import time

URL = os.environ["QUEUE_URL"]
VARIANT = os.environ.get("BENCH_VARIANT", "")
PAUSE = 0.005 if VARIANT == "realistic" else 0

_JOBS = int(os.environ.get("BENCH_JOBS", 0))
_PIPE = int(os.environ.get("BENCH_PIPE", -1))
_counter, _begun = itertools.count(1), itertools.count(1)


def hit(user_id, template):
    if template == "ping":  # user_id is the producer's clock just before it dispatched
        _report(time.monotonic_ns() - user_id)
    elif _JOBS and next(_counter) in (1, _JOBS):
        _report(time.monotonic_ns())


def workflow_began():
    if next(_begun) == 1:
        _report(time.monotonic_ns())


def workflow_ended():
    if next(_counter) == _JOBS:
        _report(time.monotonic_ns())


def _report(nanoseconds):
    os.write(_PIPE, nanoseconds.to_bytes(8))
