"""Throw-away stores. Redis has no persistence; Postgres and SQLite have their own defaults."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.peers import CACHE
from tests.support.certificates import self_signed
from tests.support.postgres import PostgresServer
from tests.support.servers import RedisServer, free_port
from tests.support.waiting import wait_until

ADDED_ROUND_TRIP = 0.001
NEW_REDIS = CACHE / "redis/bin/redis-server"  # from install_redis.sh


def cpu_seconds(pid):
    """Of a process and its children, living or not."""
    root, total = psutil.Process(pid), 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


class Sqlite:
    process = None

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.url = folder, f"sqlite:///{folder}/jobs.db"

    def empty(self):
        for path in self.folder.iterdir():
            path.unlink()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.empty()


class Redis(RedisServer):
    def __init__(self, folder, *options):
        program = NEW_REDIS if NEW_REDIS.exists() else "redis-server"
        super().__init__(folder, *options, program=str(program))

    def empty(self):
        self.client.flushall()

    def info(self, name):
        return self.client.info()[name]


class TlsRedis(Redis):
    def __init__(self, folder):
        folder.mkdir()
        (key, certificate), port = self_signed(folder), free_port()
        options = ["--tls-port", str(port), "--tls-auth-clients", "no"]
        super().__init__(folder, *options, "--tls-key-file", key, "--tls-cert-file", certificate)
        self.url = f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}"


class ReplicatedRedis(Redis):
    def __init__(self, folder):
        super().__init__(folder, "--repl-diskless-sync-delay", "0")
        self._replica = Redis(folder / "replica", "--replicaof", "127.0.0.1", str(self.port))

    def __enter__(self):
        self.start()
        self._replica.start()
        with self.client.client() as client:  # WAIT counts from its own connection's last write
            client.set("ready", 1)
            wait_until(lambda: client.wait(1, 100))
        return self

    def __exit__(self, *exc_info):
        self._replica.__exit__()
        super().__exit__()


class Postgres(PostgresServer):
    def __init__(self, folder):
        super().__init__()

    def empty(self):
        super().empty()
        self.run("DROP SCHEMA IF EXISTS awa CASCADE")
        self.run("CHECKPOINT")  # so that no trial pays for the writes of the one before


STORES = {
    "redis": Redis,
    "redis, TLS": TlsRedis,
    "redis, replicated": ReplicatedRedis,
    "sqlite": Sqlite,
    "postgres": Postgres,
}


@contextmanager
def distant(redis):
    """Yields a proxy's URL and pid, and the seconds that it was seen to add to a round trip."""
    direct = _round_trip(redis.port)
    with _proxy(redis.port, ADDED_ROUND_TRIP) as (port, _):
        overhead = _round_trip(port) - direct - ADDED_ROUND_TRIP
    with _proxy(redis.port, ADDED_ROUND_TRIP - overhead) as (port, pid):
        yield f"redis://127.0.0.1:{port}/0", pid, _round_trip(port) - direct


@contextmanager
def _proxy(target_port, delay):
    port, script = free_port(), Path(__file__).with_name("proxy.py")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-I", script, *map(str, (port, target_port, delay))]
    with subprocess.Popen(command) as process:
        try:
            wait_until(listens)
            yield port, process.pid
        finally:
            process.kill()


def _round_trip(port):
    times = []
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for _ in range(100):
            began = time.perf_counter()
            connection.sendall(b"PING\r\n")
            connection.recv(64)
            times.append(time.perf_counter() - began)
    return median(times)
