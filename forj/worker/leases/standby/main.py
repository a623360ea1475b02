"""The standby's program. Until it is needed it imports almost nothing, so that it stays small."""

import marshal
import os
import select
import signal
import sys
import time

_STALL_GRACE = 2.0
# A shorter lease leaves no time to import a driver once the worker has stalled.
_SHORT_LEASE = 8.0


class Watch:
    """Reads the worker's reports from stdin, and acts when they stop."""

    def __init__(self, worker_pid: int) -> None:
        self._pid = worker_pid
        received = b""
        while b"\n" not in received:
            data = os.read(0, 65_536)
            if not data:
                sys.exit()
            received += data
        config, _, early = received.partition(b"\n")
        self._unread = b""
        self._config = marshal.loads(bytes.fromhex(config.decode()))
        self._lease: float = self._config["lease"]
        self._renewed_at = self._heard_at = float("inf")  # until the worker is ready
        self._took_over_at = 0.0
        self._subprocesses: set[int] = set()
        sys.path[:] = self._config["path"]
        self._hear(early)

    def run(self) -> None:
        if self._lease < _SHORT_LEASE:
            self._renew(only_prepares=True)
        tick = min(self._lease / 12, 1.0)
        while True:
            began = time.monotonic()
            if not self._listen(tick):
                break
            now = time.monotonic()
            if now > began + tick + 1:  # the whole machine was suspended
                self._heard_at = now
            if now > max(self._renewed_at, self._took_over_at) + self._lease / 4:
                self._take_over(now)
        for target in self._subprocesses:
            _kill(target, signal.SIGKILL)

    def _listen(self, timeout: float) -> bool:
        """Read the worker's reports, and return whether it is alive.

        An open pipe does not prove that, since the worker's forks keep it open too.
        """
        while select.select([0], [], [], timeout)[0]:
            if not (data := os.read(0, 65_536)):
                return False
            self._hear(data)
            timeout = 0
        return os.getppid() == self._pid

    def _hear(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for word, value in map(bytes.split, lines):
            if word == b"renewed":
                self._heard_at, self._renewed_at = time.monotonic(), float(value)
            elif word == b"started":
                self._subprocesses.add(int(value))
            else:
                self._subprocesses.discard(int(value))

    def _take_over(self, now: float) -> None:
        """The worker has not renewed its leases in time, so do it here."""
        if _is_frozen(self._pid):
            self._heard_at = now
            return
        is_overdue = self._renew()
        self._took_over_at = now
        is_stalled = now > self._heard_at + self._lease + _STALL_GRACE
        if is_overdue and is_stalled and self._config["is_replaceable"]:
            _kill(self._pid, signal.SIGVTALRM)  # it then dumps its stacks and exits: see `Link`
            time.sleep(1)
            if os.getppid() == self._pid:
                _kill(self._pid, signal.SIGKILL)

    def _renew(self, *, only_prepares: bool = False) -> bool:
        """Returns whether all of the worker's jobs are past their timeouts."""
        from forj.worker.leases.standby.leases import open_queues, renew_unless_overdue

        queues = open_queues(tuple(self._config["queues"]))
        if only_prepares:
            return False
        return renew_unless_overdue(queues, self._config)


def _is_frozen(pid: int) -> bool:
    """Whether SIGSTOP or a debugger has stopped it. Its jobs should then go to other workers."""
    from pathlib import Path

    if sys.platform == "linux":
        try:
            state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
        except OSError:
            return True
    else:
        import subprocess

        command = ["ps", "-o", "state=", "-p", str(pid)]
        state = subprocess.run(command, capture_output=True, check=False).stdout
    return state.strip()[:1] in (b"T", b"t", b"")


def _kill(target: int, number: int) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.kill(target, number)
    except OSError:
        pass


if __name__ == "__main__":
    # A process manager may signal all of a service's processes, and the worker still has to drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Watch(int(sys.argv[1])).run()
