"""Running a command line, and printing: results on stdout, everything else on stderr."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated

import typer

from forj.core.errors import ForjError, exit_status
from forj.core.text import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def new_cli(help: str) -> typer.Typer:
    return typer.Typer(
        help=help,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def help_of(command: Callable[..., object], program: str) -> str:
    """A command's docstring, with its examples as this program's users type them."""
    return (command.__doc__ or "").replace("  bin/app", f"  {program}")


def is_completing(program: str) -> bool:
    """Whether a shell has started this process to complete a word."""
    return f"_{program.upper()}_COMPLETE" in os.environ


def is_about_completion(program: str) -> bool:
    sets_it_up = sys.argv[1:2] in (["--show-completion"], ["--install-completion"])
    return sets_it_up or is_completing(program)


def run_cli(cli: typer.Typer, program: str, state: object = None) -> None:
    """Run a command. A `ForjError` becomes a message and an exit status, with no traceback."""
    try:
        cli(prog_name=program, obj=state)
    except ForjError as error:
        tell(f"error: {error}")
        sys.exit(exit_status(error))


def show(text: str = "") -> None:
    """Print a result on stdout, with control characters escaped."""
    print(printable(text, keep="\n"), flush=True)


def tell(text: str = "") -> None:
    """Print a note, a warning or an error on stderr, with control characters escaped."""
    # One write, so that a line never runs into another process's on a shared terminal.
    print(printable(text, keep="\n") + "\n", end="", file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def columns(rows: Iterable[Sequence[object]], indent: str = "  ") -> str:
    """Align cells, each on one line whatever it holds."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
