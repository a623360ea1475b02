import psycopg
from shop.emails import Welcome
from shop.wiring import Jobs, SyncJobs
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker

connection: psycopg.Connection
sessions: async_sessionmaker[AsyncSession]
user: object
welcome: Welcome
