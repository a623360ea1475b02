"""A queue's key-value entries within one transaction."""

from collections.abc import Iterable

from forj.drivers.protocol.kv import scan_bounds
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.drivers.sql.database import QueueRows, Transaction


class KeyValueTable(QueueRows):
    """It remembers what it has read, since many jobs ask about one limit."""

    select_expired = "SELECT name FROM forj_notes WHERE queue = ? AND expires_at <= ? LIMIT ?"

    def __init__(self, transaction: Transaction, queue: str) -> None:
        super().__init__(transaction, queue)
        self.known: dict[str, str | None] = {}

    def preload(self, keys: Iterable[str]) -> None:
        missing = dict.fromkeys(key for key in keys if key not in self.known)
        sql = "SELECT name, text, expires_at FROM forj_notes WHERE queue = ? AND name {}"
        self.known |= missing
        for key, value, expires_at in self.transaction.look_up(sql, self.queue, missing):
            if expires_at is None or expires_at > self.now:
                self.known[key] = value

    def get(self, key: str) -> str | None:
        if key not in self.known:
            self.preload([key])
        return self.known[key]

    def scan(self, prefix: str, after: str, limit: int, backwards: bool) -> dict[str, str]:
        rows = self.read(
            "SELECT name, text FROM forj_notes WHERE queue = ? AND name > ? AND name < ? "
            f"ORDER BY name {'DESC' if backwards else 'ASC'} LIMIT ?",
            *scan_bounds(prefix, after, backwards),
            limit,
        )
        return {key.removeprefix(prefix): value for key, value in rows}

    def set(self, key: str, value: str | None, ttl: int = 0) -> None:
        """None deletes the entry."""
        self.known[key] = value
        self.write("DELETE FROM forj_notes WHERE queue = ? AND name = ?", key)
        if value is not None:
            expires_at = self.now + ttl if ttl else None
            self.write("INSERT INTO forj_notes VALUES (?, ?, ?, ?)", key, value, expires_at)

    def drop_expired(self) -> int:
        expired = self.read(self.select_expired, self.now, CHUNK_SIZE)
        for (key,) in expired:
            self.set(key, None)
        return len(expired)
