from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from email.message import EmailMessage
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


class FakeMailer:
    async def send(self, key: str, message: EmailMessage) -> None: ...


class Transaction: ...


class Database:
    def begin(self) -> AbstractContextManager[Transaction]: ...


class AuditLog:
    async def write(self, name: str, job_id: str) -> None: ...


def sign_up(email: str) -> None: ...
