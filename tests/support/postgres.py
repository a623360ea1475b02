"""A real Postgres, and a real PgBouncer, on free loopback ports."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.servers import free_port, require_program
from tests.support.waiting import wait_until

# Neither program runs as root.
_AS_OWNER = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


def postgres_program(name):
    """Debian keeps them off PATH."""
    debians = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), Path("/usr/sbin")]
    found = (shutil.which(name), *(shutil.which(name, path=folder) for folder in debians))
    return next(filter(None, found), None) or require_program(name)


class _Server:
    stop_signal = signal.SIGTERM

    def __init__(self):
        # Not under pytest's own folders, which no other user may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="forj-postgres-"))
        if _AS_OWNER:
            shutil.chown(self.folder, _AS_OWNER["user"])
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, cwd=self.folder, **_AS_OWNER
            )
        wait_until(self._answers, self.log)
        return self

    def kill(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def log(self):
        return (self.folder / "log").read_text()

    def run(self, sql, parameters=None):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else None

    def _answers(self):
        try:
            return self.run("SELECT 1")
        except psycopg.OperationalError:
            return False

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()
        shutil.rmtree(self.folder)


class PostgresServer(_Server):
    """Only the superuser needs no password. Its `kill` is a crash: the next start recovers."""

    stop_signal = signal.SIGQUIT

    def __init__(self, **settings):
        super().__init__()
        data = self.folder / "data"
        initdb = [postgres_program("initdb"), "-U", "postgres", "-A", "trust", "--no-sync"]
        initdb += ["-E", "UTF8", "--no-locale", data]
        subprocess.run(initdb, check=True, capture_output=True, cwd=self.folder, **_AS_OWNER)
        (data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        self.command = [postgres_program("postgres"), "-D", data, "-p", str(self.port)]
        settings |= {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        self.command += [f"--{name}={value}" for name, value in settings.items()]

    def empty(self):
        """Also ends old connections, whose owners would take the schema's loss for an outage."""
        self.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid(); "
            "DROP SCHEMA IF EXISTS forj, public CASCADE; CREATE SCHEMA public"
        )


class PgBouncer(_Server):
    """In transaction mode, and with so few connections that each serves many clients by turns."""

    def __init__(self, server):
        super().__init__()
        settings = [
            "[databases]",
            f"postgres = host=127.0.0.1 port={server.port} user=postgres",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            "default_pool_size = 3",
            "server_round_robin = 1",
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(settings) + "\n")
        self.command = [postgres_program("pgbouncer"), self.folder / "pgbouncer.ini"]
