import sqlite3

import pytest

from forj import ConfigError
from forj.drivers.sqlite.version import check_version
from tests.support.stores import on_stores


class BeforeTheLimitWasRaised(sqlite3.Connection):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)


@on_stores("memory", "sqlite")
@pytest.mark.parametrize(
    ("name", "value"), [("sqlite_version_info", (3, 23, 1)), ("connect", BeforeTheLimitWasRaised)]
)
def test_an_old_sqlite_is_refused(connect, store_url, monkeypatch, name, value):
    check_version.cache_clear()
    monkeypatch.setattr(sqlite3, name, value)
    with pytest.raises(ConfigError, match=r"this Python has SQLite .* forj needs 3\.32 or later"):
        connect(store_url)
