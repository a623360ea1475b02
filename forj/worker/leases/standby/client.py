"""The worker's end: it starts the standby process, and sends it a line for each event."""

import logging
import marshal
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import forj
from forj.queues.manager import Queue
from forj.queues.settings import Settings
from forj.worker.options import WorkerOptions

log = logging.getLogger("forj.worker")

_PROGRAM = Path(__file__).with_name("main.py")
_RESTART_PAUSE = 10.0


class Standby:
    def __init__(
        self, worker: str, queues: Sequence[Queue], settings: Settings, options: WorkerOptions
    ) -> None:
        self.renewals: dict[object, float] = {}  # by lease renewer: when its last whole round began
        self._lease = settings.lease
        self._process: subprocess.Popen[bytes] | None = None
        jobs = settings.app.jobs_by_name.items()
        self._config = {
            "path": [*sys.path, str(Path(forj.__file__).parents[1])],
            "worker": worker,
            "lease": settings.lease,
            "queues": [
                (queue.settings.url.driver, queue.settings.url.text, queue.physical_name)
                for queue in queues
                if queue.settings.url.driver != "memory"  # no other worker could take those jobs
            ],
            "timeouts": {name: job.timeout for name, job in jobs if job.timeout is not None},
            "default_timeout": options.timeout,
            "is_replaceable": options.is_replaceable,
        }

    def start(self) -> None:
        """Start the process. Its config holds passwords, so that goes through the pipe."""
        if not self._config["queues"]:
            return
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-S", _PROGRAM, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert process.stdin is not None
            process.stdin.write(marshal.dumps(self._config).hex().encode() + b"\n")
            process.stdin.flush()
            os.set_blocking(process.stdin.fileno(), False)
            self._process = process
        except OSError as error:
            log.warning("a handler that holds the GIL may lose its lease: no standby: %s", error)

    def report(self) -> None:
        """Tell the standby when the leases were last renewed."""
        self._send(f"renewed {min(self.renewals.copy().values(), default=time.monotonic())}")

    def keep_informed(self, stop: threading.Event) -> None:
        """Report regularly, and replace a standby that has died. Run it in a thread of its own."""
        restart_at = 0.0
        while self._process and not stop.wait(min(self._lease / 12, 0.25)):
            now = time.monotonic()
            self.report()
            if self._process.poll() is not None and now >= restart_at and not stop.is_set():
                log.warning("the worker's standby process has ended, and is being replaced")
                restart_at = now + _RESTART_PAUSE
                self.start()

    def started(self, target: int) -> None:
        self._send(f"started {target}")

    def released(self, target: int) -> None:
        self._send(f"released {target}")

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()

    def _send(self, line: str) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError, ValueError):  # it is gone, or waiting for a store that is down
                os.write(self._process.stdin.fileno(), f"{line}\n".encode())
