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

LINK_VARIABLE = (
    "FORJ_SUPERVISOR_LINK"  # "<descriptor> <seat> <generation> [<descriptor for metrics>]"
)

# From the supervisor.
DRAIN = b"d"
HAND_BACK = b"h"
# To it. Any other bytes are the stacks of a process that stood still.
READY = b"\x01"
FINAL = b"\x02"  # this process is not to be replaced


class Link:
    def __init__(
        self, descriptor: int, seat: int, generation: int, feed: int | None = None
    ) -> None:
        self.feed = feed
        self.hosts_services = seat == 1
        self.is_first = seat == generation == 1
        # Until there is a worker there is nothing to drain, and an import may take long.
        self.on_stop: Callable[[bool], None] = lambda at_once: os._exit(0)
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        threading.Thread(target=self._listen, name="forj-link", daemon=True).start()

    @classmethod
    def inherited(cls) -> "Link | None":
        """Taken out of the environment, so that a handler's subprocess does not find it."""
        text = os.environ.pop(LINK_VARIABLE, None)
        return cls(*map(int, text.split())) if text else None

    def say_ready(self) -> None:
        # The standby ends a process that stands still with this signal, which needs no GIL.
        faulthandler.register(signal.SIGVTALRM, self._socket.fileno(), chain=True)
        self._say(READY)

    def say_final(self) -> None:
        self._say(FINAL)

    def _say(self, word: bytes) -> None:
        with suppress(OSError):  # the supervisor is gone, as `_listen` will find
            self._socket.send(word)

    def _listen(self) -> None:
        with suppress(ConnectionError):
            while order := self._socket.recv(1):
                self.on_stop(order == HAND_BACK)
        log.warning("the supervisor is gone, so this process is stopping")
        self.on_stop(False)
