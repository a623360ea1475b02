"""A process's few connections to one database."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from forj.core.errors import ConfigError, Outage
from forj.core.forks import notice_fork, reset_after_fork
from forj.drivers.formats import older_format
from forj.drivers.postgres import migrations
from forj.drivers.postgres.errors import MISSING, READ_ONLY, translate
from forj.drivers.postgres.session import SILENCE, Session
from forj.drivers.semaphore import FairSemaphore
from forj.drivers.sql.database import NoStore
from forj.drivers.urls import StoreUrl, parse_postgres_url

_SIZE = 4
_OLDEST_SERVER = 14
_CONNECT_TIMEOUT = "2"
_DEFAULTS = {
    "fallback_application_name": "forj",
    "target_session_attrs": "read-write",  # of several hosts, the primary
}

_inherited: list[Session] = []  # by a forked child; closing one would end the parent's connection


class Pool:
    def __init__(self, url: StoreUrl) -> None:
        self.name = f"Postgres at {url}"
        self._conninfo, self.schema = parse_postgres_url(url.text, "the URL")
        self._idle: list[Session] = []
        self._slots = FairSemaphore(_SIZE)
        reset_after_fork(self, Pool._disown)

    @contextmanager
    def session(self) -> Iterator[Session]:
        notice_fork()
        slots = self._slots
        if not slots.acquire(timeout=SILENCE):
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
            slots.release()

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
        except BaseException:
            session.close()
            raise
        return session

    def prepare(self, session: Session, *, writes: bool) -> None:
        """See to it that the schema will do. A write creates it, and nothing here migrates it."""
        if session.is_schema_current:
            return
        stamp = migrations.find_stamp(session, self.schema)
        if stamp is None and writes:
            migrations.create(session, self.schema)
            stamp = migrations.find_stamp(session, self.schema)
        if stamp is None:
            raise NoStore
        stamp.refuse_if_too_new(self.name)
        if stamp.is_outdated and writes:
            raise older_format(self.name, stamp.format)
        session.is_schema_current = not stamp.is_outdated

    def close(self) -> None:
        notice_fork()
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _disown(self) -> None:
        _inherited.extend(self._idle)
        self._idle, self._slots = [], FairSemaphore(_SIZE)

    def _take(self) -> Session:
        with suppress(IndexError):
            while not (session := self._idle.pop()).is_usable:
                session.close()
            return session
        return self.connect()

    def _parameters(self) -> dict[str, Any]:
        try:
            given = conninfo_to_dict(self._conninfo)
        except psycopg.ProgrammingError as error:
            # libpq's other complaints quote the URL, password and all.
            text = str(error).strip()
            cause = text if "query parameter" in text else "libpq cannot read it"
            raise ConfigError(f"the URL of {self.name} is wrong: {cause}") from None
        if "connect_timeout" not in given:
            given["connect_timeout"] = _connect_timeout()
        return _DEFAULTS | given | {"client_encoding": "UTF8"}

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


def _connect_timeout() -> str:
    seconds = os.environ.get("PGCONNECT_TIMEOUT", "").strip() or _CONNECT_TIMEOUT
    if not re.fullmatch("-?[0-9]{1,9}", seconds):
        raise ConfigError(f"PGCONNECT_TIMEOUT must be a whole number of seconds, not {seconds!r}")
    return seconds


def _recover(session: Session, error: BaseException) -> None:
    # A new connection makes the tables anew, or finds the new primary.
    if getattr(error, "sqlstate", None) in (*MISSING, READ_ONLY):
        session.close()
    else:
        with suppress(psycopg.Error):
            if session.is_in_transaction:
                session.run([("ROLLBACK", ())])
