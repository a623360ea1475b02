"""Tells a SQLite store that is not there from one that is empty.

To a driver the two are the same: a read finds nothing, and a write makes a new file. That suits
producers and workers. An operator would take the zeros for the truth.
"""

from collections.abc import Iterable
from pathlib import Path

from forj.drivers.urls import StoreUrl


def absences(urls: Iterable[StoreUrl]) -> list[str]:
    """A sentence or two for each of these stores that has no file."""
    return [_absence(url.path) for url in dict.fromkeys(urls) if is_absent(url)]


def beginnings(urls: Iterable[StoreUrl]) -> list[str]:
    """The same, for one who is about to store something."""
    absent = filter(is_absent, dict.fromkeys(urls))
    return [f"This begins a new SQLite store at {url.path}." for url in absent]


def is_absent(url: StoreUrl) -> bool:
    return url.driver == "sqlite" and is_missing(url.path)


def is_missing(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:  # for any other cause, the driver has the words
        return isinstance(error, FileNotFoundError)
    return False


def _absence(path: Path) -> str:
    if is_missing(path.parent):
        return (
            f"There is no SQLite file at {path}, and no such folder. Either nothing has been "
            "stored yet, or the folder has been moved or is not mounted."
        )
    return (
        f"Nothing has been stored at {path} yet. The first dispatch or worker creates the file; "
        "if one already has, it has been moved or deleted."
    )
