"""Follows the application's database transactions, to tell which dispatches were rolled back.

A test's outermost transaction often never commits. So the harness does not wait for a commit: it
stores a job at once, and takes it back if the transaction or savepoint around it rolls back.
"""

import re
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from forj.client.connections import async_scalar_query, is_djangos, is_instance, scalar_query
from forj.drivers.protocol.jobs import NewJob

_SAVEPOINT = re.compile(
    r"\s*(?:(?P<verb>RELEASE|ROLLBACK)\s+(?:WORK\s+|TRANSACTION\s+)?(?:TO\s+)?(?:SAVEPOINT\s+)?"
    r"|SAVEPOINT\s+)\W?(?P<name>\w+)",
    re.IGNORECASE,
)

# Only a row reveals the id of the innermost savepoint. It lacks the upper 32 bits of a full id.
_MARK_TABLE = "CREATE TEMPORARY TABLE IF NOT EXISTS forj_harness () ON COMMIT DROP"
_MARK = (
    "INSERT INTO forj_harness DEFAULT VALUES "
    "RETURNING (txid_current() + ((xmin::text::bigint - txid_current()) & 4294967295))::text"
)
_STATUSES = "SELECT id, txid_status(id) FROM unnest(%s::bigint[]) AS id"
_CLOSE_TIMEOUT = 5.0  # for the server to notice that a connection has closed


@dataclass(eq=False)
class Writes:
    """What one dispatch has stored, by physical queue, while a transaction was open."""

    jobs: list[tuple[str, NewJob]] = field(default_factory=list)
    keys: list[tuple[str, str]] = field(default_factory=list)  # of new key-value entries


class Transactions:
    """The transactions that one harness follows, until it closes."""

    def __init__(self) -> None:
        self._watchers: dict[object, _Statements | _Psycopg] = {}
        self._listening = ExitStack()

    def join(self, connection: Any) -> Writes:
        """Begin a dispatch in this connection's transaction.

        With no transaction, or with a test's stand-in for a connection, nothing takes it back.
        """
        writes = Writes()
        if is_instance(connection, "sqlalchemy.orm", "Session", "scoped_session"):
            connection = connection.connection()
        if is_instance(connection, "sqlalchemy.engine", "Connection"):
            if not _is_autocommit(connection):
                connection.scalar(sys.modules["sqlalchemy"].select(1))  # which begins, if need be
                self._watcher(connection, _watch_sqlalchemy).add(writes)
        elif is_djangos(connection):
            if connection is sys.modules["django.db"].connection:  # a proxy
                connection = sys.modules["django.db"].connections[connection.alias]
            if not connection.get_autocommit():
                self._watcher(connection, _watch_django).add(writes)
        elif is_instance(connection, "psycopg", "Connection") and _is_transacting(connection):
            connection.execute(_MARK_TABLE)
            self._watcher(connection, _Psycopg).add(writes, scalar_query(connection)(_MARK, {}))
        return writes

    async def join_async(self, connection: Any) -> Writes:
        module = "sqlalchemy.ext.asyncio"
        if is_instance(connection, module, "AsyncSession", "async_scoped_session"):
            connection = await connection.connection()
        if is_instance(connection, module, "AsyncConnection"):
            joined: Writes = await connection.run_sync(self.join)
            return joined
        writes = Writes()
        if is_instance(connection, "psycopg", "AsyncConnection") and _is_transacting(connection):
            await connection.execute(_MARK_TABLE)
            query = await async_scalar_query(connection)
            self._watcher(connection, _Psycopg).add(writes, await query(_MARK, {}))
        return writes

    def take_rolled_back(self) -> list[Writes]:
        """The dispatches that were rolled back since the last call."""
        watchers = list(self._watchers.values())
        return [writes for watcher in watchers for writes in watcher.take_rolled_back()]

    def close(self) -> None:
        self._listening.close()

    def _watcher(self, connection: object, watch: Callable[[Any, ExitStack], Any]) -> Any:
        if connection not in self._watchers:
            self._watchers[connection] = watch(connection, self._listening)
        return self._watchers[connection]


class _Statements:
    """Follows a connection by what its library says that it has run."""

    def __init__(self, database: str) -> None:
        self._aborts_on_error = database == "postgresql"
        self.is_aborted = False
        self._open: dict[Writes, list[str]] = {}  # each with the savepoints that were made after it
        self._rolled_back: list[Writes] = []

    def add(self, writes: Writes) -> None:
        self._open[writes] = []
        self.is_aborted = False  # an earlier error came outside this transaction

    def ran(self, statement: object) -> None:
        match = _SAVEPOINT.match(str(statement))
        if match is None:
            return
        verb, name = (match["verb"] or "").upper(), match["name"]
        for writes, later in list(self._open.items()):
            if not verb:
                later.append(name)
            elif verb == "RELEASE" and name in later:
                later.remove(name)
            elif verb == "ROLLBACK" and name not in later:
                self._rolled_back.append(writes)
                del self._open[writes]
        if verb == "ROLLBACK":
            self.is_aborted = False

    def failed(self) -> None:
        self.is_aborted = self._aborts_on_error

    def committed(self) -> None:
        if self.is_aborted:  # Postgres then rolls back, and reports no error
            self.rolled_back()
        self._open.clear()

    def rolled_back(self) -> None:
        self._rolled_back += self._open
        self._open.clear()
        self.is_aborted = False

    def take_rolled_back(self) -> list[Writes]:
        taken, self._rolled_back = self._rolled_back, []
        return taken


def _watch_sqlalchemy(connection: Any, listening: ExitStack) -> _Statements:
    from sqlalchemy import event

    watcher = _Statements(connection.dialect.name)
    is_committing = False

    # The event "commit" comes before the commit, which may yet fail.
    def on_commit(_: object) -> None:
        nonlocal is_committing
        is_committing = True
        if watcher.is_aborted:
            watcher.rolled_back()

    def on_begin(_: object) -> None:
        nonlocal is_committing
        if is_committing:
            watcher.committed()
        is_committing = False

    def on_error(context: Any) -> None:
        if context.connection is not connection:
            return
        if is_committing:
            watcher.rolled_back()
        elif isinstance(context.original_exception, context.dialect.loaded_dbapi.Error):
            watcher.failed()

    for target, name, listener in [
        (connection, "after_cursor_execute", lambda *given: watcher.ran(given[2])),
        (connection, "rollback", lambda _: watcher.rolled_back()),
        (connection, "commit", on_commit),
        (connection, "begin", on_begin),
        (connection.dialect, "handle_error", on_error),
    ]:
        event.listen(target, name, listener)
        listening.callback(event.remove, target, name, listener)
    return watcher


def _is_autocommit(connection: Any) -> bool:
    """SQLAlchemy goes through the motions of a transaction even then."""
    if connection.get_execution_options().get("isolation_level") == "AUTOCOMMIT":
        return True
    return getattr(connection.connection.dbapi_connection, "autocommit", None) is True


def _watch_django(connection: Any, listening: ExitStack) -> _Statements:
    watcher = _Statements(connection.vendor)

    def around_statement(execute: Callable[..., object], sql: str, *rest: object) -> object:
        try:
            result = execute(sql, *rest)
        except sys.modules["django.db"].Error:
            watcher.failed()
            raise
        watcher.ran(sql)
        return result

    def after(method: str, report: Callable[[], None]) -> None:
        """Django has no signal for the end of a transaction."""
        original = getattr(connection, method)

        def reporting() -> None:
            original()
            report()

        listening.enter_context(mock.patch.object(connection, method, reporting))

    # It goes first, because `connection.execute_wrapper` removes the last one as its block ends.
    connection.execute_wrappers.insert(0, around_statement)
    listening.callback(connection.execute_wrappers.remove, around_statement)
    after("commit", watcher.committed)
    after("rollback", watcher.rolled_back)
    after("_close", watcher.rolled_back)  # `close` itself leaves a database in memory open
    return watcher


class _Psycopg:
    """psycopg has no events, so this asks the server, over a connection of its own."""

    def __init__(self, connection: Any, _listening: ExitStack) -> None:
        self._connection = connection
        self._address, self._password = connection.info.dsn, connection.info.password
        self._open: dict[Writes, int] = {}  # each with the id of its transaction or savepoint

    def add(self, writes: Writes, transaction_id: str) -> None:
        self._open[writes] = int(transaction_id)

    def take_rolled_back(self) -> list[Writes]:
        if not self._open:
            return []
        asked = dict(self._open)
        statuses = self._statuses(list(set(asked.values())))
        for writes, transaction_id in asked.items():
            if statuses[transaction_id] != b"in progress":
                self._open.pop(writes, None)
        return [writes for writes, each in asked.items() if statuses[each] == b"aborted"]

    def _statuses(self, ids: list[int]) -> dict[int, bytes]:
        deadline = time.monotonic() + _CLOSE_TIMEOUT
        connect = sys.modules["psycopg"].connect
        # With this encoding text comes as bytes, as it would anyway from some servers.
        options = {"password": self._password or None, "client_encoding": "SQL_ASCII"}
        with connect(self._address, autocommit=True, **options) as own:
            while True:
                statuses = dict(own.execute(_STATUSES, [ids]).fetchall())
                is_ending = self._connection.closed and b"in progress" in statuses.values()
                if not is_ending or time.monotonic() > deadline:
                    return statuses
                time.sleep(0.005)


def _is_transacting(connection: Any) -> bool:
    """Whether the next statement of a psycopg connection is part of a transaction."""
    return not connection.autocommit or connection.info.transaction_status.name != "IDLE"
