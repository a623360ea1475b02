"""`till.db`: sync or async, as the driver in DATABASE_URL is."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import suppress

from sqlalchemy import MetaData, create_engine, event, make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from sqlalchemy.pool import AsyncAdaptedQueuePool, QueuePool

import forj
from forj.integrations.sqlalchemy import Outbox, on_commit, outbox_table

URL = make_url(os.environ["DATABASE_URL"])
IS_ASYNC = URL.get_dialect().is_async

metadata = MetaData()
outbox_table(metadata)


def new_engine():
    """With one connection, so that asking for a second while holding it fails."""
    create = create_async_engine if IS_ASYNC else create_engine
    pool = AsyncAdaptedQueuePool if IS_ASYNC else QueuePool  # not always the default on SQLite
    return create(URL, poolclass=pool, pool_size=1, max_overflow=0, pool_timeout=5)


@forj.provider
async def outbox() -> AsyncIterator[Outbox]:
    engine = new_engine()
    yield Outbox(engine)
    if IS_ASYNC:
        await engine.dispose()


def migrate():
    driver = {"sqlite": "sqlite", "postgresql": "postgresql+psycopg"}[URL.get_backend_name()]
    metadata.create_all(create_engine(URL.set(drivername=driver)))


def commit(*steps, fault=None):
    engine, handles = new_engine(), []
    session = AsyncSession(engine) if IS_ASYNC else Session(engine)

    @event.listens_for(session.sync_session if IS_ASYNC else session, "after_commit")
    def earlier_hook(_):
        if fault == "killed before the send":
            os.kill(os.getpid(), signal.SIGKILL)

    @event.listens_for(engine.sync_engine if IS_ASYNC else engine, "before_cursor_execute")
    def before_each_statement(connection, cursor, sql, *_):
        if fault == "killed before the delete" and sql.startswith("DELETE"):
            os.kill(os.getpid(), signal.SIGKILL)

    def fail(_):
        raise KeyError

    if fault == "earlier hook raises":
        event.listen(session.sync_session if IS_ASYNC else session, "after_commit", fail)

    def write():
        handles.extend(on_commit(session, step) for step in steps)
        print(*(handle.id for handle in handles), flush=True)

    async def commit_async():
        try:
            async with session:
                write()
                await session.flush()
                await (session.rollback() if fault == "rollback" else session.commit())
        finally:
            await engine.dispose()

    with suppress(KeyError):
        if IS_ASYNC:
            asyncio.run(commit_async())
        else:
            with session:
                write()
                session.flush()
                session.rollback() if fault == "rollback" else session.commit()
    return handles
