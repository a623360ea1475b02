"""The shop's tests. They need no queue server and no worker, and never wait."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from email.message import EmailMessage
from pathlib import Path

import forj.testing
import httpx
import pytest

from shop.emails import Receipt, Welcome, send_welcome
from shop.mail import Greylisted, InvalidAddress
from shop.settings import Settings
from shop.web import create_app
from shop.wiring import Jobs
from shop.wiring.testing import Harness, harness

WELCOME = Welcome(user_id=1, email="new@example.com")


@dataclass
class FakeMailer:
    refusals: int = 0
    sent: dict[str, EmailMessage] = field(default_factory=dict)

    async def send(self, key: str, message: EmailMessage) -> None:
        if self.refusals:
            self.refusals -= 1
            raise Greylisted("451 try again in a moment")
        self.sent[key] = message


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture
def mailer() -> FakeMailer:
    return FakeMailer()


@pytest.fixture
def settings(tmp_path: Path) -> Settings:
    return Settings(data_folder=tmp_path)


@pytest.fixture
def test(mailer: FakeMailer, settings: Settings) -> Iterator[Harness]:
    with harness(mailer=mailer, settings=settings) as opened:
        yield opened


@pytest.fixture
def browser(settings: Settings) -> httpx.AsyncClient:
    transport = httpx.ASGITransport(create_app(settings, Jobs()))
    return httpx.AsyncClient(transport=transport, base_url="http://shop")


@pytest.mark.anyio
async def test_signing_up_twice_sends_one_welcome(
    test: Harness, browser: httpx.AsyncClient, mailer: FakeMailer
) -> None:
    for _ in range(2):
        answer = await browser.post("/signup", json={"email": WELCOME.email})
        assert answer.json() == {"user_id": 1}
    assert test.dispatched(test.jobs.emails_welcome) == [WELCOME]
    await test.adrain()
    assert [message["To"] for message in mailer.sent.values()] == [WELCOME.email]


@pytest.mark.anyio
@pytest.mark.parametrize("body", [b"", b"\xff", b"[]", b'{"email": "a@b.c\\nBcc: d"}'])
async def test_a_bad_sign_up_is_refused(
    test: Harness, browser: httpx.AsyncClient, body: bytes
) -> None:
    assert (await browser.post("/signup", content=body)).status_code == 422
    assert test.dispatched(test.jobs.emails_welcome) == []


def test_a_greylisted_welcome_is_tried_again(test: Harness, mailer: FakeMailer) -> None:
    test.stop_schedules()
    mailer.refusals = 3
    handle = test.sync_jobs.emails_welcome.dispatch(WELCOME)
    test.drain(over="1m", tolerate=Greylisted)
    assert handle.result() == Receipt(sent_to=WELCOME.email, attempts=4)


def test_a_bad_address_fails_at_once(test: Harness) -> None:
    handle = test.sync_jobs.emails_welcome.dispatch(Welcome(user_id=2, email="nobody"))
    with pytest.raises(InvalidAddress):
        test.drain()
    assert handle.status() is forj.Status.Failed


def test_each_night_a_report_is_mailed_and_archived(
    test: Harness, mailer: FakeMailer, settings: Settings
) -> None:
    test.advance(timedelta(hours=25))  # the longest day, when the clocks go back
    test.drain()
    assert [message["To"] for message in mailer.sent.values()] == ["owner@example.com"]
    (archive,) = settings.reports.glob("*.csv.gz")
    assert gzip.decompress(archive.read_bytes()).startswith(b"product,quantity,cents")


@pytest.mark.anyio
async def test_a_welcome_is_keyed_by_its_job(mailer: FakeMailer) -> None:
    await send_welcome(WELCOME, forj.testing.context(id="job-7"), mailer)
    assert "Your customer number is 1." in mailer.sent["job-7"].get_content()
