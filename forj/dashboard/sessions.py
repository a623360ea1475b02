"""Sessions: what a browser holds once it has given the token.

A session is signed, and stored nowhere, so that signing in works while every store is down. Its
end is what is stored, in each of the app's stores, where every process looks for it.
"""

import hmac
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

from forj.core.durations import to_millis
from forj.core.errors import ForjError
from forj.dashboard.shared import meeting_places, shared_key
from forj.drivers.protocol.kv import Swap
from forj.ops.reading import try_each
from forj.queues.manager import Queue, QueueManager

SESSION_SECONDS = 7 * 86_400


class _Session(NamedTuple):
    id: str
    ends_at: int

    @property
    def key(self) -> str:
        return shared_key("signed-out", self.id)


class Sessions:
    """The sessions of one token. `site` keeps one dashboard's from being taken to another."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._lock = threading.Lock()
        self._ended: set[_Session] = set()
        self._unrecorded: set[_Session] = set()  # ended here, while some store was away
        self._is_recording = False

    def begin(self, site: str) -> str:
        """The cookie of a new session. It does not reveal the token."""
        text = f"{secrets.token_hex(16)}.{int(time.time()) + SESSION_SECONDS}"
        return f"{text}.{self._sign(site, text)}"

    def is_open(self, cookie: str, site: str, manager: QueueManager) -> bool:
        """Blocks until the first store answers, so that one which hangs delays nothing."""
        self._catch_up(manager)
        session = self._read(cookie, site)
        if session is None or session in self._ended:
            return False
        queues = meeting_places(manager)
        threads = ThreadPoolExecutor(len(queues) or 1, "forj-sessions")
        answers = [threads.submit(self._look_up, queue, session) for queue in queues]
        threads.shutdown(wait=False)
        for answer in as_completed(answers):
            if answer.result():
                break
        return session not in self._ended

    def end(self, cookie: str, site: str, manager: QueueManager) -> bool:
        """Returns whether every store has recorded it. If not, later requests try again."""
        session = self._read(cookie, site)
        if session is None:
            return True
        self._remember(session)
        if _record(session, manager):
            return True
        with self._lock:
            self._unrecorded.add(session)
        return False

    def _read(self, cookie: str, site: str) -> _Session | None:
        text, _, signature = cookie.rpartition(".")
        wanted = self._sign(site, text)
        if not hmac.compare_digest(signature.encode(errors="replace"), wanted.encode()):
            return None
        session_id, ends_at = text.split(".")
        return _Session(session_id, int(ends_at)) if int(ends_at) > time.time() else None

    def _sign(self, site: str, text: str) -> str:
        message = ascii(("session", site, text)).encode()
        return hmac.new(self._token.encode(errors="replace"), message, "sha256").hexdigest()

    def _look_up(self, queue: Queue, session: _Session) -> bool:
        """Remember the session if this store knows of its end. Returns whether it answered."""
        try:
            if queue.kv.get(session.key).value:
                self._remember(session)
        except ForjError:
            return False
        return True

    def _remember(self, session: _Session) -> None:
        with self._lock:
            now = time.time()
            self._ended = {each for each in self._ended if each.ends_at > now} | {session}

    def _catch_up(self, manager: QueueManager) -> None:
        with self._lock:
            if self._is_recording or not self._unrecorded:
                return
            self._is_recording = True
            owed = set(self._unrecorded)
        threading.Thread(target=self._record_all, args=(owed, manager), daemon=True).start()

    def _record_all(self, owed: set[_Session], manager: QueueManager) -> None:
        try:
            for session in owed:
                if session.ends_at > time.time() and not _record(session, manager):
                    return
                with self._lock:
                    self._unrecorded.discard(session)
        finally:
            self._is_recording = False


def _record(session: _Session, manager: QueueManager) -> bool:
    lifetime = to_millis(max(session.ends_at - time.time(), 1))
    swap = Swap(session.key, None, "yes", lifetime)
    recorded, errors = try_each(meeting_places(manager), lambda queue: queue.kv.swap(swap))
    return bool(recorded) and not errors
