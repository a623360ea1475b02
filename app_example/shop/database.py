"""The shop's own database, which has nothing to do with the queue's."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import forj

from shop.settings import Settings

_SAMPLE = """
CREATE TABLE IF NOT EXISTS customers (id INTEGER PRIMARY KEY, email TEXT UNIQUE);
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY, day TEXT, product TEXT, quantity INTEGER, cents INTEGER
);
CREATE TABLE IF NOT EXISTS payments (id TEXT PRIMARY KEY, cents INTEGER);
INSERT OR IGNORE INTO orders VALUES
    (1, '2026-03-02', 'Teapot', 1, 3400),
    (2, '2026-03-09', 'Cup', 6, 5400),
    (3, '2026-03-21', 'Teapot', 2, 6800),
    (4, '2026-04-01', 'Cup', 2, 1800);
"""


@forj.provider(scope="job")
@contextmanager
def connection(settings: Settings) -> Iterator[sqlite3.Connection]:
    """One transaction an attempt: committed if the handler returns, or rolled back."""
    settings.data_folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(settings.database)) as database:
        database.executescript(_SAMPLE)
        with database:
            yield database


def add_customer(settings: Settings, email: str) -> int:
    """The customer's number, which is the old one if the address is known."""
    with connection(settings) as database:
        database.execute("INSERT OR IGNORE INTO customers (email) VALUES (?)", (email,))
        found = database.execute("SELECT id FROM customers WHERE email = ?", (email,))
        return int(found.fetchone()[0])
