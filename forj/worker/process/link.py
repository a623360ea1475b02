"""The socket between a supervisor and one of its processes, and that process's end of it.

Orders go this way and not as signals, because a terminal or systemd signals every process at
once, and a second signal would cut the drain short. It closes even if the supervisor is killed.
"""

import faulthandler
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

log = logging.getLogger("forj.worker")

# Its value is "<descriptor> <process number> <generation>".
LINK_VARIABLE = "FORJ_SUPERVISOR_LINK"

# From the supervisor.
DRAIN = b"d"
HAND_BACK = b"h"
# To it, each on a line. Any other lines are the stacks of a process that has stalled.
READY = b"\x01"
FINAL = b"\x02"  # this process is not to be replaced
SAMPLES = b"\x03"  # its metrics follow, as JSON


class Link:
    """`number` counts the processes from 1, and `generation` the replacements of each."""

    def __init__(self, descriptor: int, number: int, generation: int) -> None:
        self.hosts_services = number == 1
        self.is_first = number == generation == 1
        # Until there is a worker there is nothing to drain, and an import may take long.
        self.on_stop: Callable[[bool], None] = lambda at_once: os._exit(0)
        self._saying = threading.Lock()
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        threading.Thread(target=self._listen, name="forj-link", daemon=True).start()

    @classmethod
    def inherited(cls) -> "Link | None":
        """The link of a supervised process, or None. Handlers' subprocesses do not inherit it."""
        text = os.environ.pop(LINK_VARIABLE, None)
        return cls(*map(int, text.split())) if text else None

    def say_ready(self) -> None:
        # The standby sends this signal to a stalled process. faulthandler, which needs no GIL,
        # then writes every thread's stack to the supervisor, and the process ends.
        faulthandler.register(signal.SIGVTALRM, self._socket.fileno(), chain=True)
        self.say(READY)

    def say(self, line: bytes) -> None:
        with self._saying, suppress(OSError):  # the supervisor is gone, as `_listen` will find
            self._socket.sendall(line + b"\n")

    def _listen(self) -> None:
        with suppress(ConnectionError):
            while order := self._socket.recv(1):
                self.on_stop(order == HAND_BACK)
        log.warning("the supervisor is gone, so this process is stopping")
        self.on_stop(False)
