"""The application in tests/apps/lab, with a store and a journal of its own for each test."""

import fcntl
import sys
from textwrap import dedent

from forj import Status
from forj.ops.jobs import show_job
from tests.support.projects import Project
from tests.support.waiting import wait_until


class Lab(Project):
    def __init__(self, root, scratch):
        from lab.wiring import SyncJobs

        super().__init__(root, scratch)
        self.jobs = SyncJobs()

    def journal(self):
        """What handlers and providers have written, in order."""
        path = self.scratch / "journal"
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_note(self, line, times=1):
        wait_until(
            lambda: self.journal().count(line) >= times, lambda: f"{line!r} in {self.journal()}"
        )

    def open_gate(self, name):
        (self.scratch / f"gate-{name}").touch()

    def freeze(self, process):
        """Not in mid-write, where it would hold up every other user of a SQLite file."""
        with (self.scratch / "jobs.db-lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            process.freeze()

    def show(self, handle):
        return show_job(self.jobs._manager(), handle.id)

    def outcomes(self, handle):
        return [(entry["attempt"], entry["outcome"]) for entry in self.show(handle)["attempts"]]

    def wait_for_status(self, handle, status: Status):
        wait_until(lambda: handle.status() is status, lambda: f"{status}: {self.show(handle)}")

    def queue(self, name="default"):
        return self.jobs._manager().queue(name)

    def driver(self, queue="default"):
        """The queue's driver, and its physical name."""
        found = self.queue(queue)
        return found.store.driver, found.physical_name

    def counts(self, queue="default"):
        counts = self.queue(queue).inspector.stats().counts
        return {status: count for status, count in counts.items() if count}

    def retry(self, handle):
        assert self.queue(self.show(handle)["queue"]).jobs.retry([handle.id]) == [handle.id]

    def start_patched(self, patch, *arguments, env=None):
        """`start`, in a Python that has first run the source `patch`."""
        package = type(self.jobs).__module__.partition(".")[0]
        source = f"{dedent(patch)}\nfrom {package}.wiring.worker import main\nmain()"
        return self.spawn(sys.executable, "-c", source, *arguments, env=env)

    def assert_woken(self, payload):
        """Each job after the first finds the worker idle, so one that never polls must be woken."""
        for _ in range(3):
            assert self.jobs.step_async.dispatch(payload).result(timeout=30) == "job"

    def start_without_polling(self, patch=""):
        never = """
            from forj.drivers.redis.transport import nonblocking
            from forj.worker.fetching import consumer
            consumer._POLL_INTERVAL = nonblocking._HEARTBEAT_INTERVAL = 3_600
        """
        return self.start_patched(dedent(never) + patch, "worker", env={"QUEUE_LEASE": "1h"})

    def burst(self, *arguments, **options):
        return self.app("worker", "--burst", *arguments, **options)
