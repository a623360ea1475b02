"""The mailer. It writes .eml files where a real one would speak SMTP."""

import asyncio
import re
from collections.abc import AsyncIterator
from email.message import EmailMessage
from pathlib import Path
from typing import Protocol

import forj

from shop.settings import Settings

ADDRESS = r"[\w.+-]+@[\w-]+(\.[\w-]+)+"


class InvalidAddress(Exception):
    """No retry can help."""


class Greylisted(Exception):
    """The receiver turns a new sender away once, as many real ones do."""


class Mailer(Protocol):
    async def send(self, key: str, message: EmailMessage) -> None:
        """Deliver a message. Sending one key twice delivers it once."""


class FileMailer:
    def __init__(self, outbox: Path) -> None:
        self._outbox = outbox

    async def send(self, key: str, message: EmailMessage) -> None:
        await asyncio.to_thread(self._deliver, re.sub(r"\W", "_", key), message)

    def _deliver(self, name: str, message: EmailMessage) -> None:
        turned_away = self._outbox / f".{name}.greylisted"
        if message["To"].endswith("@greylist.example") and not turned_away.exists():
            turned_away.touch()
            raise Greylisted("451 try again in a moment")
        (self._outbox / f"{name}.eml").write_bytes(message.as_bytes())


def compose(to: str, subject: str, text: str) -> EmailMessage:
    if not re.fullmatch(ADDRESS, to):
        raise InvalidAddress(f"{to!r} is not an email address")
    message = EmailMessage()
    message["From"], message["To"] = "shop@example.com", to
    message["Subject"] = subject
    message.set_content(text)
    return message


@forj.provider
async def mailer(settings: Settings) -> AsyncIterator[Mailer]:
    settings.outbox.mkdir(parents=True, exist_ok=True)
    yield FileMailer(settings.outbox)
