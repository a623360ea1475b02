"""The standby's program. Until it is needed it imports almost nothing, so that it stays small."""

import marshal
import os
import select
import signal
import sys
import time

_STANDSTILL_GRACE = 2.0
_SHORT_LEASE = 8.0  # which leaves no time to import a driver once the worker has stalled


class Watch:
    def __init__(self, worker_pid: int) -> None:
        self._pid = worker_pid
        self._unread = b""
        while b"\n" not in self._unread:
            self._unread += os.read(0, 65_536) or sys.exit()
        plan, _, early = self._unread.partition(b"\n")
        self._unread = b""
        self._plan = marshal.loads(bytes.fromhex(plan.decode()))
        self._lease: float = self._plan["lease"]
        self._renewed_at = self._heard_at = float("inf")  # until the worker is ready
        self._stood_in_at = 0.0
        self._subprocesses: set[int] = set()
        sys.path[:] = self._plan["path"]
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
            if now > began + tick + 1:  # the whole machine has stood still
                self._heard_at = now
            if now > max(self._renewed_at, self._stood_in_at) + self._lease / 4:
                self._stand_in(now)
        for target in self._subprocesses:
            _kill(target, signal.SIGKILL)

    def _listen(self, timeout: float) -> bool:
        """Returns whether the worker lives. Its forks keep the pipe open, so that cannot tell."""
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

    def _stand_in(self, now: float) -> None:
        if _is_frozen(self._pid):
            self._heard_at = now
            return
        is_overdue = self._renew()
        self._stood_in_at = now
        has_stood_still = now > self._heard_at + self._lease + _STANDSTILL_GRACE
        if is_overdue and has_stood_still and self._plan["is_replaceable"]:
            _kill(self._pid, signal.SIGVTALRM)  # at which it shows where it was, and ends
            time.sleep(1)
            if os.getppid() == self._pid:
                _kill(self._pid, signal.SIGKILL)

    def _renew(self, *, only_prepares: bool = False) -> bool:
        from forj.worker.standby.leases import open_queues, renew_unless_overdue

        queues = open_queues(tuple(self._plan["queues"]))
        return not only_prepares and renew_unless_overdue(queues, self._plan)


def _is_frozen(pid: int) -> bool:
    """By SIGSTOP, or by a debugger."""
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
