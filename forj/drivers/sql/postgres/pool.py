"""A process's few connections to one database, whose schema is ready before they are lent."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from forj.core.errors import ConfigError, Outage
from forj.drivers.protocol import FORMAT_VERSION, newer_format
from forj.drivers.sql.postgres.errors import MISSING, READ_ONLY, translate
from forj.drivers.sql.postgres.schema import in_schema, migration
from forj.drivers.sql.postgres.session import SILENCE, Session
from forj.drivers.turns import Turns
from forj.drivers.urls import StoreUrl, parse_postgres_url

BEGIN = ("BEGIN ISOLATION LEVEL READ COMMITTED", ())  # whatever the role's default is
COMMIT = ("COMMIT", ())

_SIZE = 4
_OLDEST_SERVER = 14
_DEFAULTS = {
    "connect_timeout": "2",
    "fallback_application_name": "forj",
    "target_session_attrs": "read-write",  # of several hosts, the primary
}


class Pool:
    def __init__(self, url: StoreUrl) -> None:
        self.name = f"Postgres at {url}"
        self._conninfo, self.schema = parse_postgres_url(url.text, "the URL")
        self._idle: list[Session] = []
        self._turns = Turns(_SIZE)
        _pools.add(self)

    @contextmanager
    def session(self) -> Iterator[Session]:
        turns = self._turns
        if not turns.acquire(timeout=SILENCE):
            raise Outage(f"{self.name} is busy: no turn to use it in {SILENCE:g}s")
        try:
            with self.translating():
                session = self._take()
                try:
                    yield session
                except BaseException as error:
                    _recover(session, error)
                    raise
                finally:
                    self._idle.append(session)
        finally:
            turns.release()

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise translate(error, self.name) from error

    def connect(self) -> Session:
        session = Session(self._parameters())
        try:
            self._check_server(session)
            self._migrate(session)
        except BaseException:
            session.close()
            raise
        return session

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take(self) -> Session:
        with suppress(IndexError):
            while not (session := self._idle.pop()).is_usable:
                session.close()
            return session
        return self.connect()

    def _parameters(self) -> dict[str, Any]:
        try:
            return _DEFAULTS | conninfo_to_dict(self._conninfo) | {"client_encoding": "UTF8"}
        except psycopg.ProgrammingError as error:
            # libpq's other complaints quote the URL, password and all.
            text = str(error).strip()
            cause = text if "query parameter" in text else "libpq cannot read it"
            raise ConfigError(f"the URL of {self.name} is wrong: {cause}") from None

    def _check_server(self, session: Session) -> None:
        version, encoding = session.server_version, session.server_encoding
        if version < _OLDEST_SERVER:
            raise ConfigError(
                f"{self.name} is version {version}; forj needs {_OLDEST_SERVER} or later"
            )
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise ConfigError(
                f"{self.name} stores text as {encoding}, which cannot hold every id; "
                "use a database that was created with ENCODING 'UTF8'"
            )

    def _migrate(self, session: Session) -> None:
        try:
            (rows,) = session.run([(in_schema("SELECT version FROM forj.format", self.schema), ())])
            stored = rows[0][0]
        except psycopg.errors.UndefinedTable:
            stored = 0
        if stored > FORMAT_VERSION:
            raise newer_format(self.name, stored)
        if stored < FORMAT_VERSION:
            session.run([BEGIN, (migration(self.schema), ()), COMMIT])


def _recover(session: Session, error: BaseException) -> None:
    # A new connection makes the tables anew, or finds the new primary.
    if getattr(error, "sqlstate", None) in (*MISSING, READ_ONLY):
        session.close()
    else:
        with suppress(psycopg.Error):
            if session.is_in_transaction:
                session.run([("ROLLBACK", ())])


_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_inherited: list[Session] = []  # closing one would end the parent's connection


def _after_fork() -> None:
    for pool in _pools:
        _inherited.extend(pool._idle)
        pool._idle, pool._turns = [], Turns(_SIZE)


os.register_at_fork(after_in_child=_after_fork)
