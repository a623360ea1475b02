"""What every POST form carries, and how one that is sent twice comes to act once.

A template only writes `csrf` into a hidden field, so no form can forget a part of it.
"""

import hashlib
import json
import math
import re
import secrets
import threading
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from starlette.responses import RedirectResponse, Response

from forj.core.durations import to_millis
from forj.core.errors import ForjError
from forj.dashboard.addresses import local_page
from forj.dashboard.shared import shared_key
from forj.drivers.protocol.kv import Swap
from forj.queues.manager import Queue

_REPEAT_WITHIN = 10.0  # seconds after its answer, in which the same form counts as a repeat
_LONGEST_ACTION = 600.0
_LONGEST_WAIT = 30.0  # for another process's answer
_POLL_INTERVAL = 0.05


class Ticket(NamedTuple):
    """The value of a form's `csrf` field."""

    secret: str  # which the browser also has in a cookie
    nonce: str  # new each time a page is drawn
    page: str  # the path and query where the visitor was, before any question

    @classmethod
    def issue(cls, secret: str, page: str) -> Self:
        return cls(secret, secrets.token_hex(8), page)

    @classmethod
    def decode(cls, text: str) -> Self:
        secret, nonce, packed, *_ = *text.split("."), "", ""
        page = ""
        with suppress(ValueError):
            page = urlsafe_b64decode(f"{packed}==").decode()
        return cls(secret, nonce if re.fullmatch("[0-9a-f]{16}", nonce) else "", local_page(page))

    def encode(self) -> str:
        packed = urlsafe_b64encode(self.page.encode()).decode().rstrip("=")
        return f"{self.secret}.{self.nonce}.{packed}"


@dataclass
class _Submission:
    digest: str
    answer: Future[Response] = field(default_factory=Future)
    kept_until: float = math.inf


class Submissions:
    """Gives a repeat of a page's latest submission the answer that the first one got."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[str, _Submission] = {}  # by nonce

    def once(
        self, nonce: str, content: object, place: Queue | None, act: Callable[[], Response]
    ) -> Response:
        """Blocks. `place` is where other processes would look for the same submission."""
        digest = hashlib.sha256(ascii(content).encode()).hexdigest()
        mine = _Submission(digest)
        with self._lock:
            now = time.monotonic()
            self._latest = {n: each for n, each in self._latest.items() if each.kept_until > now}
            first = self._latest.get(nonce)
            if first is None or first.digest != digest:
                first = self._latest[nonce] = mine
        if first is mine:
            try:
                answer = (
                    _claiming(place, shared_key("form", nonce), digest, act) if place else act()
                )
                mine.answer.set_result(answer)
            except BaseException as error:  # or the repeat would wait for ever
                mine.answer.set_exception(error)
            mine.kept_until = time.monotonic() + _REPEAT_WITHIN
        return first.answer.result()


def _claiming(place: Queue, key: str, digest: str, act: Callable[[], Response]) -> Response:
    """Act, unless another process has. The entry is the digest, and then also the redirect."""
    give_up_at = time.monotonic() + _LONGEST_WAIT
    while True:
        try:
            old = place.kv.get(key).value
            is_repeat = old is not None and old.startswith(digest)
            if not is_repeat and _write(place, key, old, digest, _LONGEST_ACTION):
                break
        except ForjError:  # the action may be for another store, and must not wait for this one
            return act()
        if old and is_repeat and old != digest:
            return _redirect(*json.loads(old.removeprefix(digest)))
        if time.monotonic() > give_up_at:
            raise ForjError("this form was sent twice, and the first is still being carried out")
        time.sleep(_POLL_INTERVAL)

    outcome = None  # after a question or an error, a repeat has its own try
    try:
        response = act()
        if location := response.headers.get("location"):
            outcome = digest + json.dumps([location, response.headers.getlist("set-cookie")])
        return response
    finally:
        with suppress(ForjError):
            _write(place, key, digest, outcome, _REPEAT_WITHIN)


def _write(place: Queue, key: str, old: str | None, new: str | None, seconds: float) -> bool:
    return place.kv.swap(Swap(key, old, new, to_millis(seconds), is_durable=False))


def _redirect(location: str, cookies: list[str]) -> Response:
    response = RedirectResponse(location, 303)
    for cookie in cookies:
        response.headers.append("set-cookie", cookie)
    return response
