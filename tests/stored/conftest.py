import re
import sqlite3
from contextlib import closing

import pytest

from tests.stored.samples import FOLDER, dump_postgres, dump_redis, load_redis, load_sqlite


class RawStore:
    """The test's store, without forj."""

    def __init__(self, url, request, path):
        self.kind, self.path = url.partition(":")[0].removesuffix("ql"), path
        if self.kind != "sqlite":
            self.server = request.getfixturevalue(f"{self.kind}_server")

    def load(self, version):
        if self.kind == "redis":
            load_redis(self.server.client, FOLDER / f"format-{version}.redis.json")
        elif self.kind == "postgres":
            self.server.run((FOLDER / f"format-{version}.postgres.sql").read_text())
        else:
            load_sqlite(self.path, FOLDER / f"format-{version}.sqlite.sql")

    def copy_waiting(self, id, count):
        """Add copies of a waiting job of the tenant acme to a sample of format 1."""
        copies = [(1_000 + n, f"copy-{n}") for n in range(count)]
        if self.kind == "redis":
            client, prefix = self.server.client, "forj:{lab.default}:"
            record, body = (client.hget(prefix + name, id) for name in ("jobs", "bodies"))
            ranks = {copy: b"50%013d" % seq for seq, copy in copies}
            records = {
                copy: re.sub(rb"\d{15}", rank, record, count=1) for copy, rank in ranks.items()
            }
            client.hset(prefix + "jobs", mapping=records)
            client.hset(prefix + "bodies", mapping=dict.fromkeys(ranks, body))
            client.zadd(prefix + "waiting", {copy: int(rank) for copy, rank in ranks.items()})
            client.hincrby(prefix + "tenants", "acme waiting", count)
            client.hset(prefix + "meta", "sequence", 1_000 + count)
            return
        counting = f"SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {count - 1}"
        numbers = f"WITH RECURSIVE n (i) AS ({counting})"
        same = "queue, name, tenant, priority, controls, state, position"
        same += ", enqueued_at, changed_at, due_at"
        own = "1000 + i, 'copy-' || i"
        script = f"""
            {numbers} INSERT INTO forj_jobs (seq, id, {same})
            SELECT {own}, {same} FROM forj_jobs, n WHERE id = '{id}';
            {numbers} INSERT INTO forj_bodies (seq, header, payload)
            SELECT 1000 + i, header, payload FROM forj_bodies, n
            WHERE seq = (SELECT seq FROM forj_jobs WHERE id = '{id}');
        """
        if self.kind == "postgres":
            script = script.replace("(seq, header", "(seq, id, queue, header")
            script = script.replace("1000 + i, header", f"{own}, queue, header")
            self.server.run(
                f"{script.replace('forj_', 'forj.')} SELECT setval('forj.jobs_seq_seq', 9999)"
            )
        else:
            with closing(sqlite3.connect(self.path)) as database:
                database.executescript(script)

    def contents(self):
        """Nothing, where there is no store."""
        if self.kind == "redis":
            return dump_redis(self.server.client)
        if self.kind == "postgres":
            has_schema = self.server.run("SELECT 1 FROM pg_namespace WHERE nspname = 'forj'")
            return has_schema and dump_postgres(self.server)
        return self.path.exists() and self.path.read_bytes()

    def stamp(self, oldest, latest):
        if self.kind == "redis":
            fields = {"format": oldest, "latest": latest}
            self.server.client.hset("forj:{lab.default}:meta", mapping=fields)
        elif self.kind == "postgres":
            self.server.run("UPDATE forj.format SET version = %s, latest = %s", [oldest, latest])
        else:
            with closing(sqlite3.connect(self.path)) as database, database:
                database.execute("UPDATE forj_format SET version = ?, latest = ?", [oldest, latest])


@pytest.fixture
def store(store_url, request, tmp_path):
    return RawStore(store_url, request, tmp_path / "jobs.db")
