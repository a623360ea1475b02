"""What looks or behaves differently on a terminal: tables, progress and questions."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

import typer

from forj.cli.output import columns, show
from forj.core.errors import InvalidOption
from forj.core.text import printable


def _is_fancy(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A ruled table on a terminal, and plain columns in a pipe."""
    if not _is_fancy(sys.stdout):
        show(columns([header, *rows]))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, title in enumerate(header):
        is_count = all(isinstance(row[index], int) for row in rows)
        # An id is there to be copied, so it stays in one piece.
        table.add_column(
            title, justify="right" if is_count else "left", overflow="fold", no_wrap=title == "id"
        )
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))  # Text, so never markup
    Console().print(table)


def short_time(timestamp: str | None) -> str:
    return timestamp[:19].replace("T", " ") if timestamp else "-"


def work_through(chunks: Iterable[int], total: int, doing: str) -> int:
    """Run a bulk action with a progress bar, and return the total of its chunks' counts."""
    if not _is_fancy(sys.stderr):
        return sum(chunks)
    from rich.console import Console
    from rich.progress import Progress

    done = 0
    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task(doing, total=total)
        for count in chunks:
            done += count
            progress.update(bar, completed=done)
    return done


def confirm(question: str, *, force: bool) -> None:
    """Ask before destroying something. With no terminal to ask on, it takes `--force`."""
    if force:
        return
    if not sys.stdin.isatty():
        raise InvalidOption(
            f"there is no terminal to ask on, so give --force to answer: {question}"
        )
    typer.confirm(question, abort=True, err=True)
