"""Keeps track of the programs that a handler starts, so that they end when its attempt is stopped.

Each gets a session of its own. So Ctrl-C in the worker's terminal does not reach it, and one signal
reaches it together with all that it has started in turn. Python has no hook for this, so the ways
to start a program are wrapped. Outside an attempt they behave as ever.
"""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, Protocol

from forj.worker.wiring.scopes import current_attempt

_KILL_AFTER = 1.0  # seconds from SIGTERM to SIGKILL
_SIGNALLED = (-signal.SIGINT, -signal.SIGTERM, 128 + signal.SIGINT, 128 + signal.SIGTERM)

_worker_pid: int | None = None  # a handler's fork inherits the wrappers, but is not tracked


class SubprocessLog(Protocol):
    """The standby, which ends these programs if the worker dies.

    A target is what `os.kill` takes: a pid, or minus the id of a process group.
    """

    def started(self, target: int) -> None: ...
    def released(self, target: int) -> None: ...


class Subprocesses:
    """The programs of one attempt. Several threads use it, so each iterates over a copy."""

    def __init__(self, log: SubprocessLog | None) -> None:
        self.was_signalled = self.has_forked = False
        self._log = log
        self._statuses: dict[int, Callable[[], int | None]] = {}  # by target
        self._terminated_at: float | None = None

    def add(self, pid: int, read_status: Callable[[], int | None]) -> None:
        target = -pid  # its whole group, unless the caller has put it in another's
        with suppress(ProcessLookupError):
            target = -pid if os.getpgid(pid) == pid else pid
        self._statuses[target] = read_status
        if self._log is not None:
            self._log.started(target)

    def forget_ended(self) -> None:
        """Call it often: the system reuses pids, and a stale one must never be signalled."""
        for target, read_status in list(self._statuses.items()):
            status = read_status()
            self.was_signalled |= status in _SIGNALLED
            if not _signal(target, 0) and status is not None:
                self._forget(target)

    def terminate(self) -> None:
        """Send SIGTERM on the first call, and SIGKILL on calls from a second later."""
        if self._terminated_at is None:
            self._terminated_at = time.monotonic()
            for target in list(self._statuses):
                _signal(target, signal.SIGTERM)
        elif time.monotonic() >= self._terminated_at + _KILL_AFTER:
            self.kill()

    def kill(self) -> None:
        for target in list(self._statuses):
            _signal(target, signal.SIGKILL)

    async def end(self) -> None:
        """Returns once they are gone, or have been killed."""
        self.terminate()
        assert self._terminated_at is not None
        while self._statuses and time.monotonic() < self._terminated_at + _KILL_AFTER:
            await asyncio.sleep(0.01)
            self.forget_ended()
        self.kill()

    def release(self) -> None:
        """The attempt is over. Whatever it has left running was meant to go on."""
        for target in list(self._statuses):
            self._forget(target)

    def _forget(self, target: int) -> None:
        if self._statuses.pop(target, None) and self._log is not None:
            self._log.released(target)


def _signal(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


def died_of_a_stop_signal(children: Subprocesses | None, error: BaseException | None) -> bool:
    """Whether an attempt may have failed only because SIGINT or SIGTERM reached a child of its."""
    if type(error).__name__ == "BrokenProcessPool":
        return True
    if children is None:
        return False
    children.forget_ended()
    return children.was_signalled or children.has_forked


def track_subprocesses() -> None:
    """Wrap the ways to start a program. Calling it again does not wrap them twice."""
    global _worker_pid
    _worker_pid = os.getpid()
    _wrap_standard_library()
    if uvloop := sys.modules.get("uvloop"):
        _wrap_uvloop(uvloop.Loop)


def _of_current_attempt() -> Subprocesses | None:
    attempt: Any = current_attempt.get(None)
    if attempt is None or attempt.settlement is not None or os.getpid() != _worker_pid:
        return None
    children: Subprocesses = attempt.child_processes()
    return children


def _in_own_session(options: dict[str, Any]) -> dict[str, Any]:
    sets_own_group = options.get("preexec_fn") or options.get("process_group") is not None
    return options if sets_own_group else options | {"start_new_session": True}


@cache
def _wrap_standard_library() -> None:
    start, system = subprocess.Popen.__init__, os.system

    @wraps(start)
    def start_tracked(self: "subprocess.Popen[Any]", *arguments: Any, **options: Any) -> None:
        children = _of_current_attempt()
        start(self, *arguments, **(_in_own_session(options) if children else options))
        if children:
            # Not `poll`, which would take the exit status away from asyncio's own watcher.
            children.add(self.pid, lambda: self.returncode)

    @wraps(system)
    def system_tracked(command: Any) -> int:
        """Goes through `subprocess`. The C function would make the worker ignore Ctrl-C."""
        if _of_current_attempt() is None:
            return system(command)
        status = subprocess.call(os.fspath(command), shell=True, close_fds=False)
        return -status if status < 0 else status << 8  # encoded as `os.system` does it

    def record_fork() -> None:
        if children := _of_current_attempt():
            children.has_forked = True

    subprocess.Popen.__init__ = start_tracked  # type: ignore[method-assign]
    os.system = system_tracked
    os.register_at_fork(before=record_fork)


@cache
def _wrap_uvloop(loop_class: Any) -> None:
    """uvloop starts programs by itself, and not through `subprocess`."""

    def tracked(start: Any) -> Any:
        async def start_tracked(*arguments: Any, **options: Any) -> Any:
            if (children := _of_current_attempt()) is None:
                return await start(*arguments, **options)
            has_forked = children.has_forked
            transport, protocol = await start(*arguments, **_in_own_session(options))
            children.has_forked = has_forked  # uvloop runs the fork hooks
            children.add(transport.get_pid(), transport.get_returncode)
            return transport, protocol

        return start_tracked

    loop_class.subprocess_exec = tracked(loop_class.subprocess_exec)
    loop_class.subprocess_shell = tracked(loop_class.subprocess_shell)
