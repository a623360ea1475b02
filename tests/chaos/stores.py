"""Each durable store, with the faults that it can suffer."""

import fcntl
import os
import time
from contextlib import ExitStack, contextmanager
from itertools import count

from tests.support.postgres import PostgresServer
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer, Sentinel
from tests.support.waiting import wait_until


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


class Replicated:
    """A primary, a replica and a sentinel. No disk helps: a server that is killed starts empty."""

    def __init__(self, folder):
        self._stack, self._folders = ExitStack(), (folder / f"redis-{n}" for n in count())
        self._primary = self._start()
        self._replica = self._start_replica()
        sentinel = Sentinel(folder / "sentinel", self._primary.port)
        self._sentinel = self._stack.enter_context(sentinel).client
        self._wait_until_promotable()
        self.url = f"redis+sentinel://127.0.0.1:{sentinel.port}/jobs"
        self.faults = {"failover": self.fail_over}

    def fail_over(self, seconds):
        """The replica falls behind, and then the primary dies."""
        self._replica.freeze()
        self._primary.client.set("ballast", b"x" * 2**24)  # more than the sockets hold for it
        time.sleep(seconds)
        self._primary.kill()
        self._replica.thaw()
        self._primary = self._replica
        self._sentinel.sentinel_set("jobs", "down-after-milliseconds", 500)
        wait_until(lambda: self._sentinel.sentinel_master("jobs")["port"] == self._primary.port)
        self._sentinel.sentinel_set("jobs", "down-after-milliseconds", 30_000)
        self._primary.client.delete("ballast")
        self._replica = self._start_replica()
        self._wait_until_promotable()

    def is_blocked(self):
        return False

    def close(self):
        self._stack.close()

    def _start(self, *options):
        server = RedisServer(next(self._folders), "--repl-diskless-sync-delay", "0", *options)
        return self._stack.enter_context(server)

    def _start_replica(self):
        replica = self._start("--replicaof", "127.0.0.1", str(self._primary.port))
        wait_until(lambda: replica.client.info()["master_link_status"] == "up")
        return replica

    def _wait_until_promotable(self):
        self._sentinel.sentinel_reset("jobs")  # so that it looks for replicas now
        wait_until(
            lambda: any(
                (known["port"], known.get("master-link-status")) == (self._replica.port, "ok")
                for known in self._sentinel.sentinel_slaves("jobs")
            )
        )


DURABLE_REDIS = ("--appendonly", "yes", "--appendfsync", "always")

STORES = {
    "sqlite": Sqlite,
    "redis": lambda folder: Server(RedisServer(folder / "redis", *DURABLE_REDIS)),
    "sentinel": Replicated,
    "postgres": lambda _: Server(PostgresServer()),
}
