"""Each durable store, with the faults that it can suffer."""

import fcntl
import os
import time
from contextlib import ExitStack, contextmanager

from tests.support.postgres import PostgresServer
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer


class Sqlite:
    """It has no server and no connections, so its fault is a writer that will not let go."""

    def __init__(self, folder):
        self.url = f"sqlite:///{folder}/jobs.db"
        self.faults = {"stall": self.stall}
        self._lock_path = folder / "jobs.db-lock"

    def stall(self, seconds):
        with self._lock_file() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            time.sleep(seconds)

    def is_blocked(self):
        """Whether a frozen worker has the write lock, and so has frozen the others too."""
        with self._lock_file() as lock:
            for _ in range(100):
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return False
                except BlockingIOError:
                    time.sleep(0.002)
        return True

    def close(self):
        pass

    @contextmanager
    def _lock_file(self):
        lock = os.open(self._lock_path, os.O_RDONLY | os.O_CREAT)
        try:
            yield lock
        finally:
            os.close(lock)


class Server:
    def __init__(self, server):
        self._stack = ExitStack()
        self._server = self._stack.enter_context(server)
        self._proxy = self._stack.enter_context(Proxy(server.port))
        self.url = server.url.replace(f":{server.port}/", f":{self._proxy.port}/")
        self.faults = {"restart": self.restart, "cut": lambda _: self._proxy.cut()}

    def restart(self, seconds):
        self._server.kill()
        time.sleep(seconds / 2)
        self._server.start()

    def is_blocked(self):
        return False

    def close(self):
        self._stack.close()


DURABLE_REDIS = ("--appendonly", "yes", "--appendfsync", "always")

STORES = {
    "sqlite": Sqlite,
    "redis": lambda folder: Server(RedisServer(folder / "redis", *DURABLE_REDIS)),
    "postgres": lambda _: Server(PostgresServer()),
}
