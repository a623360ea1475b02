"""Keeps a forked child from using its parent's connections, locks and threads.

Servers such as uWSGI fork in C, and run none of Python's fork hooks. So whatever is about to use
such a thing calls `notice_fork` first, which compares process ids.
"""

import atexit
import os
import threading
from collections.abc import Callable

_resets: list[Callable[[], None]] = []
_pid = os.getpid()
_locks: dict[int, threading.Lock] = {}  # by process, since an inherited one may be held for ever


def after_fork(reset: Callable[[], None]) -> None:
    """Call `reset` once in each child, before it uses anything of forj's."""
    notice_fork()
    _resets.append(reset)


def notice_fork() -> None:
    global _pid
    if (pid := os.getpid()) == _pid:
        return
    with _locks.setdefault(pid, threading.Lock()):
        if pid != _pid:  # else another thread has just done it
            for reset in _resets:
                reset()
            _pid = pid


os.register_at_fork(after_in_child=notice_fork)
atexit.register(notice_fork)  # or a child that never used forj would close what it inherited
