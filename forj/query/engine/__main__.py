"""Answers one query after another, over the pipe whose descriptor it is given."""

import math
import os
import resource
import signal
import sys
from multiprocessing.connection import Connection

from forj.query.messages import IDLE_LIFE

_GRACE = 10


def main(pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a query can overflow the stack
    try:
        from forj.query.engine.session import Session
    except Exception as error:
        pipe.send(str(error))
        return
    pipe.send(None)
    while pipe.poll(IDLE_LIFE):
        request = pipe.recv()
        # The parent holds the time limit. This ends a runaway whose parent has died.
        signal.alarm(min(math.ceil(request.timeout) + _GRACE, 2**31 - 1))
        Session(request, pipe).answer()
        signal.alarm(0)


try:
    main(Connection(int(sys.argv[1])))
finally:
    os._exit(0)  # without waiting for DataFusion's threads
