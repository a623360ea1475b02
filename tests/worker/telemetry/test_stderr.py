"""A worker's jobs are settled whatever becomes of its log."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from forj import Status
from tests.support.waiting import wait_until


@pytest.fixture
def unread(lab):
    """Start a worker whose stderr is a pipe that nobody reads."""
    workers = []

    def start(patch):
        source = f"{patch}\nfrom lab.wiring.worker import main\nmain()"
        command = [sys.executable, "-c", source, "worker", "-q", "default"]
        workers.append(subprocess.Popen(command, cwd=lab.root, stderr=subprocess.PIPE))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        worker.communicate()


def test_a_worker_goes_on_while_nobody_reads_its_log(lab, step, unread):
    worker = unread("")
    lab.jobs.step_async.dispatch_many([step()] * 2_000)
    wait_until(lambda: lab.counts() == {Status.Succeeded: 2_000})
    os.read(worker.stderr.fileno(), 2**20)
    worker.terminate()
    assert b"log record(s) were dropped" in worker.communicate(timeout=30)[1]
    assert worker.returncode == 0


def test_one_whose_own_log_handler_blocks_still_stops_and_gives_its_jobs_up(lab, step, unread):
    held = lab.jobs.step_sync.dispatch(step(label="held", gate="never"))
    worker = unread(
        "import logging, os; logging.basicConfig(level='INFO'); "
        "os.environ['QUEUE_SHUTDOWN_TIMEOUT'] = '1s'"
    )
    lab.wait_for_note("start held")
    with Path(f"/proc/{worker.pid}/fd/2").open("wb", buffering=0) as same_pipe:
        os.set_blocking(same_pipe.fileno(), False)
        while same_pipe.write(b"x"):  # until it is full
            pass
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(timeout=30) == 1
    assert lab.outcomes(held) == [(1, "interrupted")]
    assert Status.Running not in lab.counts()
