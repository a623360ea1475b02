"""Dispatch from SQLAlchemy code, sync or async, if and only if its transaction commits.

`on_commit` adds a row to an outbox table. Session events send the row after the commit, and workers
sweep up the rows that were not sent. It needs `outbox_table` and a provider of an `Outbox`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import sqlalchemy as sa
from sqlalchemy import Connection, Engine, MetaData, event, orm, util
from sqlalchemy.dialects.mysql import LONGTEXT
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from forj.client.connections import is_instance
from forj.client.handles import Handle, SyncHandle
from forj.client.outbox.outgoing import (
    Outgoing,
    id_pages,
    leaving_failures_to_workers,
    prepare,
    send_committed,
)
from forj.client.outbox.table import (
    ID_LENGTH,
    NAME_LENGTH,
    PAGE_SIZE,
    TABLE_NAME,
    Backlog,
    Period,
    Row,
    Table,
)
from forj.client.steps import Step
from forj.client.transactions import following
from forj.client.workflows.batch_handles import BatchHandle, SyncBatchHandle
from forj.client.workflows.batches import Batch, SyncBatch
from forj.client.workflows.chains import Chain, SyncChain
from forj.core.errors import ConfigError, InvalidOption
from forj.core.quoting import quoted

if TYPE_CHECKING:  # they need greenlet, which a sync application may not have
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_scoped_session

__all__ = ["Outbox", "on_commit", "outbox_table"]

R = TypeVar("R")
T = TypeVar("T")

_SyncSession: TypeAlias = "Session | scoped_session[Any]"
_AsyncSession: TypeAlias = "AsyncSession | async_scoped_session[Any]"
_Transact: TypeAlias = Callable[[Callable[[Connection], Any]], Any]  # runs it in a transaction

_NO_TABLE = (
    "the outbox table is not declared; call forj.integrations.sqlalchemy.outbox_table"
    "(Base.metadata) beside your models, in a module that this process imports"
)
_NO_PROVIDER = (
    'nothing was dispatched: the workers of "{app}" cannot reach the outbox, so they could not '
    "send a job that this process fails to. Add a @forj.provider that returns "
    "forj.integrations.sqlalchemy.Outbox(engine), and run `forj generate`"
)


class _MappedRow:
    """An outbox row. `outbox_table` maps a subclass, which a session flushes as it does any row."""

    __table__: sa.Table

    def __init__(self, row: Row, outgoing: Outgoing) -> None:
        for column, value in row._asdict().items():
            setattr(self, column, value)
        self.outgoing = outgoing


_row_class: type[_MappedRow] | None = None


def outbox_table(metadata: MetaData) -> sa.Table:
    """Add the table `forj_outbox` to your metadata, where Alembic and `create_all` will find it.

    Call it beside your models, in a module that both producers and workers import.

    Example:
        ```python
        outbox_table(Base.metadata)
        ```

    Raises:
        ConfigError: This process has already declared the table in another schema.
    """
    global _row_class
    if not isinstance(metadata, MetaData):
        raise InvalidOption(
            f"outbox_table takes a MetaData, as Base.metadata is; not {quoted(metadata)}"
        )
    if _row_class and _row_class.__table__.metadata is metadata:
        return _row_class.__table__
    if _row_class and _row_class.__table__.schema != metadata.schema:
        raise ConfigError(
            f"the outbox table is already declared as {_row_class.__table__.fullname}, and one "
            "process cannot have it in two schemas"
        )
    table = sa.Table(
        TABLE_NAME,
        metadata,
        sa.Column("id", sa.String(ID_LENGTH), primary_key=True),
        sa.Column("app", sa.String(NAME_LENGTH), nullable=False),
        sa.Column("queue", sa.String(NAME_LENGTH), nullable=False),
        sa.Column("held_until", sa.BigInteger, nullable=False),
        # MySQL's TEXT holds only 64 KiB.
        sa.Column("body", sa.Text().with_variant(LONGTEXT(), "mysql", "mariadb"), nullable=False),
        extend_existing=True,  # as after `metadata.reflect`
    )
    _row_class = type("OutboxRow", (_MappedRow,), {"__table__": table})
    orm.registry().map_imperatively(_row_class, table)
    event.listen(_row_class, "after_insert", _record_insert)
    return table


def _declared() -> type[_MappedRow]:
    if _row_class is None:
        raise ConfigError(_NO_TABLE)
    return _row_class


@overload
def on_commit(session: _SyncSession, step: Step[R] | Chain[R] | SyncChain[R]) -> SyncHandle[R]: ...
@overload
def on_commit(session: _SyncSession, step: Batch | SyncBatch) -> SyncBatchHandle: ...
@overload
def on_commit(session: _AsyncSession, step: Step[R] | Chain[R] | SyncChain[R]) -> Handle[R]: ...
@overload
def on_commit(session: _AsyncSession, step: Batch | SyncBatch) -> BatchHandle: ...
def on_commit(session: Any, step: object) -> Any:
    """Dispatch a job, a chain or a batch if the session's transaction commits.

    Like `session.add`, this does no I/O and is never awaited. It adds a row to the outbox table,
    which `commit` sends. If that fails, a worker sends it.

    Example:
        ```python
        with Session(engine) as session, session.begin():
            session.add(user)
            on_commit(session, jobs.emails_welcome.step(welcome))
        ```

    Args:
        session: A `Session` or an `AsyncSession`, scoped or not.
        step: `jobs.<job>.step(payload)`, or a chain or a batch that has not been dispatched.

    Returns:
        A handle, async if the session is. It has its id at once, and finds its job once it is sent.

    Raises:
        ConfigError: `outbox_table` has not been called, or no provider returns an `Outbox`.
    """
    is_async = _is_async(session, "AsyncSession", "async_scoped_session")
    if not is_async and not isinstance(session, Session | scoped_session):
        raise InvalidOption(
            f"on_commit takes a Session or an AsyncSession first, not {quoted(session)}"
        )
    row_class, outgoing = _declared(), prepare(step, is_async=is_async)
    if not outgoing.app.has_outbox:
        raise ConfigError(_NO_PROVIDER.format(app=outgoing.app.name))
    session.add_all([row_class(row, outgoing) for row in outgoing.rows()])
    return outgoing.handle


class Outbox:
    """Tells workers which databases have an outbox table to sweep. Return one from a provider.

    Example:
        ```python
        @forj.provider
        def outbox(engine: Engine) -> Outbox:
            return Outbox(engine)
        ```

    Args:
        engine: An `Engine` or an `AsyncEngine`.
        others: The engines of any further databases on which `on_commit` is used.

    Raises:
        ConfigError: `outbox_table` has not been called.
    """

    def __init__(self, engine: "Engine | AsyncEngine", *others: "Engine | AsyncEngine") -> None:
        self._engines = (engine, *others)
        for each in self._engines:
            if not isinstance(each, Engine) and not _is_async(each, "AsyncEngine"):
                raise InvalidOption(f"Outbox takes an Engine or an AsyncEngine, not {quoted(each)}")
        self._table = _declared().__table__

    def _tables(self) -> list[Table]:
        """A worker calls this on its event loop, and uses the tables from other threads."""
        return [
            _SqlTable(self._table, engine.url, _transact_on(engine)) for engine in self._engines
        ]


def _is_async(value: object, *classes: str) -> bool:
    return is_instance(value, "sqlalchemy.ext.asyncio", *classes)


def _transact_on(engine: "Engine | AsyncEngine") -> _Transact:
    if isinstance(engine, Engine):
        return partial(_transact, engine)
    # An async driver's connections belong to one loop, and handlers share the pool.
    loop = asyncio.get_running_loop()

    async def transact(work: Callable[[Connection], T]) -> T:
        async with engine.begin() as connection:
            return await connection.run_sync(work)

    return lambda work: asyncio.run_coroutine_threadsafe(transact(work), loop).result()


def _transact(bind: Engine | Connection, work: Callable[[Connection], T]) -> T:
    if isinstance(bind, Engine):
        with bind.begin() as connection:
            return work(connection)
    if bind.in_transaction():
        return work(bind)
    with bind.begin():
        return work(bind)


class _SqlTable:
    """The outbox's `Table` protocol, through SQLAlchemy Core."""

    def __init__(self, table: sa.Table, url: sa.URL, transact: _Transact) -> None:
        self.name = url.set(query={}).render_as_string()  # with no password
        self._table = table
        self._transact = transact

    def backlogs(self) -> list[Backlog]:
        columns = self._table.c
        query = sa.select(
            columns.app, columns.queue, sa.func.count(), sa.func.min(columns.held_until)
        ).group_by(columns.app, columns.queue)
        return [Backlog(*group) for group in self._fetch(query)]

    def free_ids(self, app: str, queue: str, after: str, held: Period) -> list[str]:
        columns = self._table.c
        query = (
            sa.select(columns.id)
            .where(columns.app == app, columns.queue == queue, columns.id > after)
            .where(~columns.held_until.between(*held))
            .order_by(columns.id)
            .limit(PAGE_SIZE)
        )
        return [row.id for row in self._fetch(query)]

    def claim(self, ids: Sequence[str], held: Period, until: int) -> list[Row]:
        table, columns = self._table, self._table.c
        hold = table.update().where(columns.id.in_(ids), ~columns.held_until.between(*held))
        read = sa.select(*(columns[name] for name in Row._fields)).order_by(columns.id)

        def claim(connection: Connection) -> list[Row]:
            connection.execute(hold.values(held_until=until))
            rows = connection.execute(read.where(columns.id.in_(ids), columns.held_until == until))
            return [Row(*row) for row in rows]

        return list(self._transact(claim))

    def existing(self, ids: Sequence[str]) -> list[str]:
        column = self._table.c.id
        queries = (sa.select(column).where(column.in_(page)) for page in id_pages(ids))
        return [row.id for query in queries for row in self._fetch(query)]

    def delete(self, ids: Sequence[str]) -> None:
        for page in id_pages(ids):
            statement = self._table.delete().where(self._table.c.id.in_(page))
            self._transact(methodcaller("execute", statement))

    def release(self) -> None:
        """Each call has given its connection back to the pool."""

    close = release

    def _fetch(self, query: sa.Executable) -> list[Any]:
        return list(self._transact(lambda connection: connection.execute(query).all()))


@dataclass
class _Written:
    """The outbox rows that a session's transaction has flushed, by the connection that took them.

    Some may have been rolled back since, with a savepoint. Only the table can tell.
    """

    calls: dict[Connection, dict[Outgoing, None]] = field(default_factory=dict)
    is_committed: bool = False


def _record_insert(mapper: object, connection: Connection, row: _MappedRow) -> None:
    session = orm.object_session(row)
    assert session is not None
    written = session.info.setdefault(__name__, _Written())
    written.calls.setdefault(connection, {})[row.outgoing] = None


@event.listens_for(Session, "after_commit")
def _record_commit(session: Session) -> None:
    # The release of a savepoint comes here too.
    written = session.info.get(__name__)
    if written and not session.in_nested_transaction():
        written.is_committed = True


@event.listens_for(Session, "after_transaction_end")
def _send_written(session: Session, transaction: SessionTransaction) -> None:
    """Send the rows once the outermost transaction has committed.

    This event is later than "after_commit": the session has given its connections back by now, so
    even a pool of one has one to spare.
    """
    written = session.info.pop(__name__, None) if transaction.parent is None else None
    if written and written.is_committed:
        for connection, calls in written.calls.items():
            with leaving_failures_to_workers():
                _send(connection, list(calls))


def _send(connection: Connection, calls: list[Outgoing]) -> None:
    bind: Engine | Connection = connection
    if connection.closed:
        schemas = connection.get_execution_options().get("schema_translate_map")
        bind = connection.engine
        bind = bind.execution_options(schema_translate_map=schemas) if schemas else bind
    elif connection.in_transaction():
        # The session has joined an outer transaction that may yet roll back, so leave its rows to
        # the workers. But a test's never commits: a harness takes them now, and follows it.
        for call in calls:
            if harness := following(call.manager):
                with harness.recording(harness.join(connection)):
                    _send_through(bind, connection, [call])
        return
    _send_through(bind, connection, calls)


def _send_through(bind: Engine | Connection, connection: Connection, calls: list[Outgoing]) -> None:
    table = _SqlTable(_declared().__table__, connection.engine.url, partial(_transact, bind))
    committed = table.existing([entry.id for call in calls for entry in call.entries])
    if connection.dialect.is_async:
        sent = _await(asyncio.to_thread(send_committed, calls, committed))
    else:
        sent = send_committed(calls, committed)
    table.delete(sent)


def _await(awaitable: Awaitable[T]) -> T:
    """Under an AsyncSession, events run in a greenlet, which can hand a wait to the event loop."""
    wait: Callable[[Awaitable[T]], T] = getattr(util, "await_", None) or util.await_only  # in 2.0
    return wait(awaitable)
