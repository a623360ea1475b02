"""Answers one query after another, over the pipe whose descriptor it is given."""

import math
import os
import resource
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection

from forj.query.protocol import IDLE_LIFE

_GRACE = 10
_WATCH_INTERVAL = 0.25


def _end_with(parent: int) -> None:
    """Exit when the parent does. It enforces the limits, so a query must not outlive it."""
    while os.getppid() == parent:
        time.sleep(_WATCH_INTERVAL)
    os._exit(0)


def main(pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a query can overflow the stack
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    try:
        from forj.query.engine.session import Session
    except Exception as error:
        pipe.send(str(error))
        return
    pipe.send(None)
    while pipe.poll(IDLE_LIFE):
        request = pipe.recv()
        # A last resort, for when the parent is suspended or the query starves `_end_with`.
        signal.alarm(min(math.ceil(request.timeout) + _GRACE, 2**31 - 1))
        Session(request, pipe).answer()
        signal.alarm(0)


try:
    main(Connection(int(sys.argv[1])))
finally:
    os._exit(0)  # without waiting for DataFusion's threads
