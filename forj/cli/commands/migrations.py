"""The commands that bring stores to this build's format, and back from damage."""

from pathlib import Path
from typing import Annotated, Any

import typer

from forj.cli.invocation import AppContext
from forj.cli.output import JsonFlag, show, show_json, tell
from forj.drivers.urls import parse_url
from forj.ops.migrations import Target, check_stores, migrate_stores, targets_of

Check = Annotated[
    bool, typer.Option("--check", help="Change nothing; exit 1 if a migration is pending.")
]


def migrate(context: AppContext, check: Check = False, as_json: JsonFlag = False) -> None:
    """Bring every store of the app to this build's format. It is safe to run again.

    \b
    Examples:
      bin/app queue:migrate
      bin/app queue:migrate --check --json
    """
    _migrate(targets_of(context.obj.manager.settings), check, as_json)


def migrate_url(
    url: Annotated[str, typer.Argument(metavar="URL", help="As in QUEUE_URL.")],
    check: Check = False,
    as_json: JsonFlag = False,
) -> None:
    """Migrate every queue at a URL, for a store that belongs to no app."""
    _migrate([Target(parse_url(url, "the URL", Path.cwd()))], check, as_json)


def recover(context: AppContext) -> None:
    """Rebuild a corrupt SQLite file from what can still be read. Stop every process first.

    \b
    Examples:
      bin/app queue:recover
    """
    from forj.drivers.sqlite.recovery import recover

    for url, *_ in targets_of(context.obj.manager.settings):
        if url.driver != "sqlite":
            show(f"{url} is no SQLite file, and is left alone.")
            continue
        found = recover(url.path)
        if found is None:
            show(f"{url} is not corrupt.")
        else:
            show(
                f"{url} has been rebuilt: {found.recovered:,} job(s) were saved, and "
                f"{found.lost:,} are known to be lost. "
                f"The damaged file is now {found.damaged_copy}."
            )


def _migrate(targets: list[Target], only_checks: bool, as_json: bool) -> None:
    stores = check_stores(targets) if only_checks else migrate_stores(targets, tell)
    if as_json:
        show_json(stores)
    else:
        for store in stores:
            show(f"{store['store']} {_describe(store)}.")
    if any(store["pending"] for store in stores):
        raise typer.Exit(1)


def _describe(store: dict[str, Any]) -> str:
    if store["format"] is None:
        return "holds nothing yet, and needs no migration"
    if store["pending"]:
        return f"is in format {store['format']}, and lacks {', '.join(store['pending'])}"
    if store["applied"]:
        return f"has been migrated, and is in format {store['format']}"
    if store["format"] > store["build_format"]:
        return f"is in the newer format {store['format']}, which this build can use"
    return f"is up to date, in format {store['format']}"
