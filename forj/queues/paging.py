"""Reads a queue page by page. Each read blocks, and rides out a short outage."""

from collections.abc import Iterator, Sequence

from forj.drivers.protocol.inspection import Inspector, Part, Path, Row, pages
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.queues.store import with_retries


def browse(
    inspector: Inspector, path: Path, parts: Sequence[Part] = (), size: int = CHUNK_SIZE
) -> Iterator[list[Row]]:
    """The jobs on a path, a page at a time. No page is empty."""
    for page in pages(lambda cursor: with_retries(inspector.browse, path, parts, cursor, size)):
        if page.items:
            yield page.items
