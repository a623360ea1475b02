"""The generator's errors: where each is, what is wrong, and how to fix it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Site:
    """A position in a source file."""

    path: str  # from the project's root
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"


@dataclass(eq=False)
class Diagnostic(Exception):
    """One error in the project. Raise it to abandon a piece of work, or add it to `Diagnostics`."""

    site: Site
    code: str  # as listed in docs/reference/diagnostics.md
    message: str
    help: str  # how to fix it
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        first = f"{self.site}: error: {self.message} [{self.code}]"
        return "\n  ".join([first, *self.notes, f"help: {self.help}"])


class BuildFailed(Exception):
    """Ends a command, with every diagnostic that it has found."""

    def __init__(self, diagnostics: Iterable[Diagnostic], exit_status: int = 1) -> None:
        self.diagnostics = sorted(diagnostics, key=lambda found: (found.site, found.message))
        self.exit_status = exit_status

    def report(self) -> str:
        count = len(self.diagnostics)
        errors = "1 error" if count == 1 else f"{count} errors"
        return "\n".join([*map(str, self.diagnostics), f"{errors}; nothing was written"])


class Diagnostics:
    """Gathers every error, so that one run reports them all."""

    def __init__(self) -> None:
        self._found: dict[str, Diagnostic] = {}
        self.count = 0  # includes repeats, so a caller can tell whether a step has added any

    def add(self, *diagnostics: Diagnostic) -> None:
        self.count += len(diagnostics)
        self._found |= {str(each): each for each in diagnostics}

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Record a `Diagnostic` that the block raises, and carry on after the block."""
        try:
            yield
        except Diagnostic as diagnostic:
            self.add(diagnostic)

    def raise_if_any(self, exit_status: int = 1) -> None:
        if self._found:
            raise BuildFailed(self._found.values(), exit_status)


@contextmanager
def reporting_deep_nesting(site: Site, name: str) -> Iterator[None]:
    """Turn a `RecursionError` from reading the declaration `name` into a diagnostic."""
    try:
        yield
    except RecursionError:
        message = f"the options or annotations of {name} are nested too deeply"
        raise Diagnostic(site, "bad-declaration", message, "simplify them") from None
