"""Storage. A driver does what must be atomic, and nothing else; see `protocol`."""

from forj.core.extras import require_extra
from forj.drivers.protocol import Driver
from forj.drivers.urls import StoreUrl


def open_driver(url: StoreUrl) -> Driver:
    """Make a driver, which connects on first use. Each library loads only for its own URLs."""
    if url.driver == "redis":
        from forj.drivers.redis.driver import RedisDriver

        return RedisDriver(url)

    if url.driver == "postgres":
        require_extra("postgres", "psycopg", f"a queue at {url}")
        from forj.drivers.sql.postgres.driver import PostgresDriver

        return PostgresDriver(url)

    from forj.drivers.sql.sqlite.driver import SqliteDriver
    from forj.drivers.sql.sqlite.file import SqliteDatabase
    from forj.drivers.sql.sqlite.memory import MemoryDatabase

    return SqliteDriver(MemoryDatabase() if url.driver == "memory" else SqliteDatabase(url.path))
