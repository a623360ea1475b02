"""Adapts the database connections that `connection=` takes, so that each can run a query.

Each becomes a function that takes SQL with `%(name)s` parameters, and returns the one text value
that it selects. No database library is imported here: whoever has a connection has loaded its own.
"""

import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from forj.core.errors import ConfigError, InvalidOption

ScalarQuery = Callable[[str, Mapping[str, object]], str]
AsyncScalarQuery = Callable[[str, Mapping[str, object]], Awaitable[str]]


class Connection(Protocol):
    """psycopg's `Connection`, SQLAlchemy's `Connection` or `Session`, or Django's `connection`."""

    def rollback(self) -> None: ...


class AsyncConnection(Protocol):
    """psycopg's `AsyncConnection`, or SQLAlchemy's `AsyncConnection` or `AsyncSession`."""

    async def rollback(self) -> None: ...


def scalar_query(connection: Any) -> ScalarQuery:
    if is_instance(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        connection = connection.connection()
    if is_instance(connection, "sqlalchemy.engine", "Connection"):
        _require_postgres(connection.dialect.name)
        return lambda sql, values: connection.scalar(_clause(sql), values)

    def query(sql: str, values: Mapping[str, object]) -> str:
        with _plain_cursor(connection, "Cursor") as cursor:
            return _text(cursor.execute(sql, values, prepare=False).fetchone())

    def query_django(sql: str, values: Mapping[str, object]) -> str:
        with connection.cursor() as cursor:
            cursor.execute(sql, values)
            return _text(cursor.fetchone())

    if is_instance(connection, "psycopg", "Connection"):
        return query
    if is_djangos(connection):
        _require_postgres(connection.vendor)
        return query_django
    raise _unsuitable(connection)


async def async_scalar_query(connection: Any) -> AsyncScalarQuery:
    if is_instance(connection, "sqlalchemy.ext.asyncio", "AsyncSession", "async_scoped_session"):
        connection = await connection.connection()
    if is_instance(connection, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        _require_postgres(connection.dialect.name)
        return lambda sql, values: connection.scalar(_clause(sql), values)

    async def query(sql: str, values: Mapping[str, object]) -> str:
        async with _plain_cursor(connection, "AsyncCursor") as cursor:
            await cursor.execute(sql, values, prepare=False)
            return _text(await cursor.fetchone())

    if is_instance(connection, "psycopg", "AsyncConnection"):
        return query
    raise _unsuitable(connection)


def is_instance(value: object, module: str, *classes: str) -> bool:
    """As `isinstance`, without importing the module."""
    loaded = sys.modules.get(module)
    return bool(loaded) and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def is_djangos(connection: object) -> bool:
    is_proxy = is_instance(connection, "django.utils.connection", "ConnectionProxy")
    wrapper_module = "django.db.backends.base.base"
    return is_proxy or is_instance(connection, wrapper_module, "BaseDatabaseWrapper")


def _plain_cursor(connection: Any, kind: str) -> Any:
    """The connection's own cursors may take other placeholders, or give rows of another shape."""
    psycopg = sys.modules["psycopg"]
    return getattr(psycopg, kind)(connection, row_factory=psycopg.rows.tuple_row)


def _text(row: tuple[str | bytes]) -> str:
    """psycopg gives text as bytes where the encoding is SQL_ASCII."""
    (value,) = row
    return value.decode() if isinstance(value, bytes) else value


def _clause(sql: str) -> Any:
    return sys.modules["sqlalchemy"].text(re.sub(r"%\((\w+)\)s", r":\1", sql))


def _require_postgres(database: str) -> None:
    if database != "postgresql":
        raise ConfigError(
            f"nothing was dispatched: connection= joins a Postgres transaction, and this "
            f"connection is to {database}; leave it out, and dispatch after the commit"
        )


def _unsuitable(connection: object) -> InvalidOption:
    kind = type(connection)
    return InvalidOption(
        f"connection= cannot take a {kind.__module__.partition('.')[0]}.{kind.__name__} here. "
        "SyncJobs takes a psycopg Connection, a SQLAlchemy Connection or Session, or Django's "
        "connection; Jobs takes a psycopg AsyncConnection, or a SQLAlchemy AsyncConnection or "
        "AsyncSession"
    )
