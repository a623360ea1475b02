import threading
from collections import Counter

from forj import QueueUnavailable, Status
from tests.support.waiting import wait_until


class Load(threading.Thread):
    """A producer that dispatches without a break, and goes on after a failure."""

    def __init__(self, lab, step):
        super().__init__(daemon=True)
        self._lab = lab
        self._step = step
        self._is_done = threading.Event()
        self.handles = {}  # by label, of the dispatches that returned
        self.failures = []

    def run(self):
        while not self._is_done.wait(0.005):
            label = str(len(self.handles) + len(self.failures))
            try:
                self.handles[label] = self._lab.jobs.step_async.dispatch(self._step(label=label))
            except QueueUnavailable as error:
                self.failures.append(error)

    def runs(self):
        return Counter(line[4:] for line in self._lab.journal() if line.startswith("end "))

    def wait_for_progress(self):
        """Until jobs that are dispatched from now on have run."""
        goal = len(self.handles) + 20
        wait_until(lambda: len(self.handles) > goal, lambda: f"dispatches: {self.failures}")
        self._lab.wait_for_note(f"end {list(self.handles)[goal]}")

    def wait_for_success(self, labels):
        for label in labels:
            self._lab.wait_for_status(self.handles[label], Status.Succeeded)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self._is_done.set()
        self.join()
