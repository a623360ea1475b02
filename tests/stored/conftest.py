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
