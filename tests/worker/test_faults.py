"""Whatever a handler raises, and whatever becomes of the log, its job is settled."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from forj import Status
from tests.support.waiting import wait_until


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_any_exception_fails_its_job_and_is_logged_briefly(lab, log_format):
    from lab.real import ERRORS

    jobs = (lab.jobs.raise_sync, lab.jobs.raise_async, lab.jobs.raise_scoped)
    handles = [handle for job in jobs for handle in job.dispatch_many(ERRORS)]
    log = lab.burst("-q", "default", "--log-format", log_format).stderr
    assert [lab.outcomes(handle) for handle in handles] == [[(1, "failed")]] * len(handles)
    assert all(handle.id in log for handle in handles)
    assert len(log) < 400_000


def test_a_stored_traceback_begins_at_the_users_code(lab):
    handles = [job.dispatch("Empty") for job in (lab.jobs.raise_sync, lab.jobs.raise_scoped)]
    lab.burst("-q", "default")
    for handle in handles:
        lines = lab.show(handle)["attempts"][0]["traceback"].splitlines()
        assert (lines[0], "lab/real.py" in lines[1]) == ("Traceback (most recent call last):", True)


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


@pytest.mark.parametrize("flags", [(), ("--processes", "1")])
def test_gevents_monkey_patching_is_refused_by_name(shop, flags):
    source = """
        from gevent import monkey
        monkey.patch_all()
        import forj

        @forj.job("do:nothing")
        def nothing() -> None: ...
    """
    shop.write({"shop/jobs.py": source}).generate()
    assert "gevent has monkey-patched" in shop.app("worker", *flags, status=2).stderr
