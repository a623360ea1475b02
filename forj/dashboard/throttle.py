"""Slows down whoever guesses at the token."""

import math
import threading
from collections.abc import Callable
from ipaddress import IPv6Address, IPv6Network, ip_address
from time import monotonic
from typing import NamedTuple

from starlette.exceptions import HTTPException

_FREE_TRIES = 3
_LONGEST_WAIT = 60.0
_FORGIVEN_AFTER = 900.0
_MOST_CLIENTS = 10_000


class _Record(NamedTuple):
    tries: int = 0
    tried_at: float = -math.inf
    last_guess: str = ""

    @property
    def free_at(self) -> float:
        if self.tries < _FREE_TRIES:
            return -math.inf
        return self.tried_at + min(2.0 ** min(self.tries - _FREE_TRIES, 10), _LONGEST_WAIT)


class TooManyTries(HTTPException):
    def __init__(self, seconds: int) -> None:
        detail = f"Too many wrong tokens came from your address. Try again in {seconds}s."
        super().__init__(429, detail, {"retry-after": str(seconds)})


class Throttle:
    """After a few wrong tokens an address must wait, twice as long with each further one.

    Meanwhile no token of that address is looked at, or guesses in parallel would not be slowed.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: dict[str, _Record] = {}

    def attempt(self, address: str, guess: str, is_right: Callable[[str], bool]) -> bool:
        """Whether the guess is right. Raises `TooManyTries` if it has come too soon."""
        client, now = _client_at(address), monotonic()
        with self._lock:
            record = self._records.get(client, _Record())
            if now - record.tried_at > _FORGIVEN_AFTER:
                record = _Record()
            if now < record.free_at:
                raise TooManyTries(math.ceil(record.free_at - now))
            # A right token forgives nothing, since a guesser may share its address with a user.
            if is_right(guess):
                return True
            # A script that repeats an old token learns nothing, and must not lock others out.
            if guess != record.last_guess:
                self._records.pop(client, None)
                self._records[client] = _Record(record.tries + 1, now, guess)
                if len(self._records) > _MOST_CLIENTS:
                    del self._records[next(iter(self._records))]
            return False


def _client_at(address: str) -> str:
    """One IPv6 client may have a whole /64 to choose addresses from."""
    try:
        parsed = ip_address(address)
    except ValueError:
        return address
    if isinstance(parsed, IPv6Address):
        return str(parsed.ipv4_mapped or IPv6Network((int(parsed), 64), strict=False))
    return address
