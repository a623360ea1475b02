"""Storage. A driver does what must be atomic, and nothing else.

protocol/   what every store must do
sql/        the state machine in SQL, which sqlite/ and postgres/ share
redis/      the same machine in Lua
"""

from forj.core.extras import require_extra
from forj.drivers.protocol import Clock, Driver
from forj.drivers.urls import StoreUrl


def open_driver(url: StoreUrl, clock: Clock | None = None) -> Driver:
    """Make a driver, which connects on first use. Each library loads only for its own URLs."""
    if url.driver == "redis":
        from forj.drivers.redis.driver import RedisDriver

        return RedisDriver(url, clock)

    if url.driver == "postgres":
        require_extra("postgres", "psycopg", f"a queue at {url}")
        from forj.drivers.postgres.driver import PostgresDriver

        return PostgresDriver(url, clock)

    from forj.drivers.sqlite.driver import SqliteDriver
    from forj.drivers.sqlite.file import FileDatabase
    from forj.drivers.sqlite.memory import MemoryDatabase

    if url.driver == "memory":
        return SqliteDriver(MemoryDatabase(clock))
    return SqliteDriver(FileDatabase(url.path, clock))
