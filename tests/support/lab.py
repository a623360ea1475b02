"""The application in tests/lab, with a store and a journal of its own for each test."""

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
        """What handlers and providers have noted, in order."""
        path = self.scratch / "journal"
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_note(self, line, times=1):
        wait_until(
            lambda: self.journal().count(line) >= times, lambda: f"{line!r} in {self.journal()}"
        )

    def open_gate(self, name):
        (self.scratch / f"gate-{name}").touch()

    def show(self, handle):
        return show_job(self.jobs._manager(), handle.id)

    def outcomes(self, handle):
        return [(entry["attempt"], entry["outcome"]) for entry in self.show(handle)["attempts"]]

    def wait_for_status(self, handle, status: Status):
        wait_until(lambda: handle.status() is status, lambda: f"{status}: {self.show(handle)}")

    def driver(self, queue="default"):
        """The queue's driver, and its physical name."""
        found = self.jobs._manager().queue(queue)
        return found.store.driver, found.physical_name

    def counts(self, queue="default"):
        driver, name = self.driver(queue)
        return {status: count for status, count in driver.stats(name).counts.items() if count}

    def replay(self, handle):
        driver, name = self.driver(self.show(handle)["queue"])
        assert driver.replay(name, [handle.id]) == [handle.id]

    def start_patched(self, patch, *arguments, env=None):
        """`start`, in a Python that has first run the source `patch`."""
        source = f"{dedent(patch)}\nfrom lab.wiring.worker import main\nmain()"
        return self.spawn(sys.executable, "-c", source, *arguments, env=env)

    def assert_woken(self, payload):
        """Each job after the first finds the worker idle, so one that never polls must be woken."""
        for _ in range(3):
            assert self.jobs.step_async.dispatch(payload).result(timeout=30) == "job"

    def start_without_polling(self, patch=""):
        never = """
            from forj.drivers.redis import subscription
            from forj.worker import lane
            lane._POLL_INTERVAL = subscription._HEARTBEAT_INTERVAL = 3_600
        """
        return self.start_patched(dedent(never) + patch, "worker", env={"QUEUE_LEASE": "1h"})

    def burst(self, *arguments, **options):
        return self.app("worker", "--burst", *arguments, **options)
