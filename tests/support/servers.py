"""Real servers on free loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.processes import freeze
from tests.support.waiting import wait_until

# Where install_servers.sh puts what the system has no package for.
_OWN_PROGRAMS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "forj/servers/bin")


def free_port():
    """It is left in TIME_WAIT, so a server may take it, but no parallel test is given it too."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
        return address[1]


def require_program(name):
    found = shutil.which(name) or shutil.which(name, path=_OWN_PROGRAMS)
    return found or pytest.fail(f"{name} is missing; run: sh tests/install_servers.sh")


class RedisServer:
    def __init__(self, folder, *options, password=None, program="redis-server"):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._command = [require_program(program)]
        self._options = [*options, *(["--requirepass", password] if password else [])]
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, retry=Retry(NoBackoff(), 0), protocol=2
        )
        self.process = None

    def start(self):
        command = [*self._command, "--bind", "127.0.0.1", "--port", str(self.port)]
        command += ["--dir", self.folder, "--logfile", "redis.log", "--save", "", *self._options]
        self.process = subprocess.Popen(command)
        wait_until(self._answers, lambda: f"Redis: {(self.folder / 'redis.log').read_text()}")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        freeze(self.process)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def _answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()
        self.client.close()


class Sentinel(RedisServer):
    """Watches a primary under the name "jobs", and needs no second opinion to replace it."""

    def __init__(self, folder, primary_port, *lines, password=None):
        super().__init__(folder, password=password)
        settings = [
            f"sentinel monitor jobs 127.0.0.1 {primary_port} 1",
            "sentinel failover-timeout jobs 2000",
            *lines,
        ]
        (folder / "sentinel.conf").write_text("\n".join(settings) + "\n")
        self._command += [folder / "sentinel.conf", "--sentinel"]


class RedisCluster(ExitStack):
    """Three primaries, with a third of the slots each."""

    def __init__(self, folder, *options):
        super().__init__()
        self._folder = folder
        self._options = ["--cluster-enabled", "yes", *options]
        self.nodes = []

    def __enter__(self):
        with ExitStack() as started:
            for index in range(3):
                node = self._start_member(started, str(index))
                slots = (16_384 * index // 3, 16_384 * (index + 1) // 3 - 1)
                _cluster(node, "ADDSLOTSRANGE", *slots)
                _cluster(node, "SET-CONFIG-EPOCH", index + 1)
                self._introduce(node)
                self.nodes.append(node)
            wait_until(lambda: all(b"state:ok" in _cluster(node, "INFO") for node in self.nodes))
            self.push(started.pop_all())
        self.url = f"redis+cluster://127.0.0.1:{self.nodes[0].port}"
        return self

    def add_replica(self, primary):
        replica = self._start_member(self, "replica")
        self._introduce(replica)
        primary_id = _cluster(primary, "MYID")
        wait_until(lambda: primary_id in _cluster(replica, "NODES"))
        _cluster(replica, "REPLICATE", primary_id)
        wait_until(lambda: all(_cluster(node, "REPLICAS", primary_id) for node in self.nodes))
        return replica

    def owner(self, key):
        slot = self._slot(key)
        ranges = _cluster(self.nodes[0], "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def move_slot(self, key):
        """Move a key's slot to another primary as redis-cli does, pausing around each key."""
        slot, source = self._slot(key), self.owner(key)
        target = self.nodes[self.nodes.index(source) - 1]
        source_id, target_id = _cluster(source, "MYID"), _cluster(target, "MYID")
        _cluster(target, "SETSLOT", slot, "IMPORTING", source_id)
        _cluster(source, "SETSLOT", slot, "MIGRATING", target_id)
        yield
        while keys := _cluster(source, "GETKEYSINSLOT", slot, 1):
            source.client.migrate("127.0.0.1", target.port, keys, 0, 10_000)
            yield
        for node in dict.fromkeys([target, source, *self.nodes]):
            _cluster(node, "SETSLOT", slot, "NODE", target_id)

    def _start_member(self, stack, name):
        options = [*self._options, "--cluster-port", str(free_port())]
        return stack.enter_context(RedisServer(self._folder / name, *options))

    def _introduce(self, node):
        bus_port = node.client.config_get("cluster-port")["cluster-port"]
        for other in self.nodes:
            _cluster(other, "MEET", "127.0.0.1", node.port, bus_port)

    def _slot(self, key):
        return _cluster(self.nodes[0], "KEYSLOT", key)


def _cluster(node, *arguments):
    return node.client.execute_command("CLUSTER", *arguments)
