"""The least SQLite that forj runs on."""

import sqlite3
from contextlib import closing
from functools import cache

from forj.core.errors import ConfigError

LEAST_VERSION = "3.32"

# What forj needs of it. Some distributions build older releases with the higher limit too.
_UPSERT_SINCE = (3, 24)
_VARIABLES = 32_766


@cache
def check_version() -> None:
    with closing(sqlite3.connect(":memory:")) as connection:
        variables = connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
    if sqlite3.sqlite_version_info < _UPSERT_SINCE or variables < _VARIABLES:
        raise ConfigError(
            f"this Python has SQLite {sqlite3.sqlite_version}, with up to {variables:,} variables "
            f"in a statement; forj needs {LEAST_VERSION} or later, with the usual {_VARIABLES:,}. "
            "Use a Python with a newer SQLite, or set QUEUE_URL to Redis or Postgres"
        )
