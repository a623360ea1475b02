"""Starts the stores, producers and workers that trials need, and ends them."""

import json
import os
import select
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.peers import python_of
from benchmarks.stores import STORES
from tests.support.projects import Process, Project

ADAPTERS = Path(__file__).with_name("adapters")
PATIENCE = 120  # seconds for a worker's next report


class TrialFailed(Exception):
    pass


class Rig(ExitStack):
    def __init__(self, scale):
        super().__init__()
        self.scale, self._stores = scale, {}
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="forj-bench-")))
        self._app = self.folder / "app"
        files = {
            "pyproject.toml": '[project]\nname = "bench"\n',
            "bench/__init__.py": "",
            "bench/jobs.py": (ADAPTERS / "forj_jobs.py").read_text(),
        }
        Project(self._app, self.folder).write(files).generate()

    def scaled(self, count):
        return max(100, round(count * self.scale))

    def store(self, kind, prepare=None):
        """An empty store; or the one that `prepare` filled, once, with all that came after."""
        if (store := self._stores.get((kind, prepare))) is None:
            store = self.enter_context(STORES[kind](self.folder / f"store-{len(self._stores)}"))
            self._stores[kind, prepare] = store
            if prepare:
                prepare(self, store)
        elif not prepare:
            store.empty()
        return store

    def produce(self, trial, url, action, count):
        command = [python_of(trial.library), ADAPTERS / "drive.py", trial.library, action]
        done = subprocess.run(
            [*command, str(count)], capture_output=True, text=True, **self._options(trial, url)
        )
        if done.returncode:
            raise TrialFailed(f"{trial.library} could not dispatch:\n{done.stderr[-2_000:]}")
        return json.loads(done.stdout)

    @contextmanager
    def worker(self, trial, url, jobs):
        """Yields its pid, and a function that waits for its probe's next report, in seconds."""
        if trial.library == "forj":
            command = [self._app / "bin/app", "worker", *trial.flags]
        else:
            command = [python_of(trial.library), ADAPTERS / "drive.py", trial.library]
            command += ["work", str(trial.concurrency)]
        reading, writing = os.pipe()
        options = self._options(trial, url, BENCH_JOBS=str(jobs), BENCH_PIPE=str(writing))
        process = Process(command, self.folder / "worker.log", pass_fds=[writing], **options)
        os.close(writing)

        def report():
            if select.select([reading], [], [], PATIENCE)[0] and (data := os.read(reading, 8)):
                return int.from_bytes(data) / 1e9
            raise TrialFailed(f"{trial.library} did not run its jobs:\n{process.log[-2_000:]}")

        try:
            yield process.popen.pid, report
        finally:
            process.kill_group()
            os.close(reading)

    def _options(self, trial, url, **variables):
        # A developer's settings must not reach a trial, or point it at a real queue.
        foreign = ("QUEUE_", "FORJ_", "PG", "PYTHON")
        env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        env |= {
            "QUEUE_URL": url,
            "QUEUE_WORKERS": str(trial.concurrency),
            "FORJ_PYTHON": python_of("forj"),
            "PYTHONPATH": os.pathsep.join(map(str, (ADAPTERS, self._app))),
            "BENCH_VARIANT": trial.variant,
        }
        return {"cwd": self._app, "env": env | variables}
