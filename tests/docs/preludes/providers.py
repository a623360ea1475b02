from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from typing import Generic, Protocol, Self, TypeVar

import forj


class Settings:
    smtp_url: str


class Mailer:
    def __init__(self, url: str) -> None: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *exc_info: object) -> None: ...


class Transaction: ...


class Database:
    def begin(self) -> AbstractContextManager[Transaction]: ...


class AuditLog:
    async def write(self, name: str, job_id: str) -> None: ...


T = TypeVar("T")


class User: ...


class Repo(Generic[T]):
    def __init__(self, model: type[T], database: Database) -> None: ...
