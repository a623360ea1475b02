"""A store's format, and which builds of forj may use it.

Migration N takes a store to format N. A store is stamped with two numbers: its format, and the
oldest format that a build may know and still use it. A migration that only adds something leaves
the second alone, so that old and new workers can run side by side.

| The store is                | Reading         | Writing                     |
| --------------------------- | --------------- | --------------------------- |
| not there                   | finds it empty  | creates it                  |
| in an older format          | works           | asks for `queue:migrate`    |
| in this format, or a newer  | works           | works                       |
| only for newer builds       | is refused      | is refused                  |

As stored, the oldest format is called `version` in SQL and `format` in Redis, because that is the
number which format 1 checks. The store's own format is `latest`, which format 1 lacks.
"""

from collections.abc import Callable
from typing import NamedTuple

from forj.core.errors import ConfigError, QueueUnavailable

FORMAT_VERSION = 2
OLDEST_COMPATIBLE = 2  # the oldest format whose builds can share a store in FORMAT_VERSION

Report = Callable[[str], None]  # takes a line about a migration's progress


class Stamp(NamedTuple):
    oldest: int
    format: int

    @classmethod
    def of(cls, version: int, latest: int | None = None) -> "Stamp":
        return cls(version, latest or version)

    @property
    def is_outdated(self) -> bool:
        return self.format < FORMAT_VERSION

    def refuse_if_too_new(self, where: str) -> None:
        if self.oldest > FORMAT_VERSION:
            raise newer_format(where, self.oldest)


class FormatStatus(NamedTuple):
    stamp: Stamp | None  # None where nothing has been stored yet
    pending: list[str]  # what `migrate` would do, in words


def pending_migrations(stamp: Stamp | None) -> list[str]:
    first = stamp.format + 1 if stamp else FORMAT_VERSION + 1
    return [f"migration {number}" for number in range(first, FORMAT_VERSION + 1)]


def newer_format(where: str, found: object) -> ConfigError:
    return ConfigError(
        f"{where} was written by a newer forj (format {found}; this one knows format "
        f"{FORMAT_VERSION}) and has been left untouched; upgrade forj-jobs"
    )


def older_format(where: str, found: object) -> QueueUnavailable:
    return QueueUnavailable(
        f"{where} is in format {found}, and this forj writes format {FORMAT_VERSION}; run "
        "`bin/app queue:migrate`, or `forj migrate URL` where there is no app"
    )
