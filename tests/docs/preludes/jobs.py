from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from typing import Self

from shop.emails import Receipt, Welcome

import forj

welcome: Welcome
welcomes: list[Welcome]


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
