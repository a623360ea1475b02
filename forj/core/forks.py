"""Keeps a forked child from using its parent's connections, locks and threads.

Servers such as uWSGI fork in C, and run none of Python's fork hooks. So whatever is about to use
such a thing calls `notice_fork` first, which compares process ids.
"""

import atexit
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_resets: list[Callable[[], None]] = []
_owners: WeakKeyDictionary[object, Callable[[Any], None]] = WeakKeyDictionary()
_pid = os.getpid()
_locks: dict[int, threading.Lock] = {}  # by process, since an inherited one may be held for ever


def after_fork(reset: Callable[[], None]) -> None:
    """Call `reset` once in each child, before it uses anything of forj's."""
    notice_fork()
    _resets.append(reset)


def reset_after_fork(owner: T, reset: Callable[[T], None]) -> None:
    """Likewise call `reset(owner)`, for as long as something else keeps `owner` alive."""
    _owners[owner] = reset


def notice_fork() -> None:
    """Run the resets if this is a new process. It is cheap enough to call before every use."""
    global _pid
    pid = os.getpid()
    if pid == _pid:
        return
    with _locks.setdefault(pid, threading.Lock()):
        if pid != _pid:  # else another thread has just done it
            for reset in _resets:
                reset()
            for owner, reset_owner in list(_owners.items()):
                reset_owner(owner)
            _pid = pid


os.register_at_fork(after_in_child=notice_fork)
atexit.register(notice_fork)  # or a child that never used forj would close what it inherited
