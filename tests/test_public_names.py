"""What users may write against. A line of `public_names.txt` may be added, and never changed.

UPDATE_GOLDEN=1 adds the new ones.
"""

import dataclasses
import importlib
import inspect
import os
import re
from pathlib import Path

import typer

from forj.cli import project
from forj.cli.commands.catalog import COMMANDS
from forj.client.options import DispatchOptions
from forj.client.workflows.batches import Batch, SyncBatch
from forj.client.workflows.chains import Chain, SyncChain
from forj.integrations.harness import Run

PINNED = Path(__file__).with_name("public_names.txt")
MODULES = [
    "forj",
    "forj.runtime",
    "forj.testing",
    "forj.messages",
    "forj.dashboard",
    "forj.integrations.fastapi",
    "forj.integrations.django",
    "forj.integrations.sentry",
    "forj.integrations.sqlalchemy",
]
# Users hold these, though they never import them.
RETURNED = [Batch, SyncBatch, Chain, SyncChain, Run]
# Users construct these, and generated code the dataclasses of forj.runtime.
BUILT = {
    *("Backoff", "Concurrency", "Cron", "Every", "Floating", "Rate", "Unique"),
    *("Permanent", "Retry", "Snooze", "Messages", "SyncMessages", "JobsDependency", "Outbox"),
    "ForjIntegration",
}


def parameters(path, function):
    """Each on a line of its own, so that adding one changes no other."""
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for index, each in enumerate(given):
        is_positional = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        place = f"#{index}" if is_positional else each.kind.description
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield re.sub(" at 0x[0-9a-f]+", "", f"{path}({each.name}: {place}{default})")


def members(path, value):
    yield path
    if inspect.isfunction(value):
        yield from parameters(path, value)
    if not inspect.isclass(value):
        return
    ours = [base for base in value.__mro__ if base.__module__.startswith("forj")]
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    names = {name for base in ours for name in vars(base)} | {field.name for field in fields}
    for name in sorted(name for name in names if not name.startswith("_")):
        member = inspect.getattr_static(value, name, None)
        yield from members(f"{path}.{name}", member if inspect.isfunction(member) else None)
    if issubclass(value, BaseException):
        yield from (f"{path} is a {base.__name__}" for base in value.__mro__[1:-2])


def commands(program, cli):
    for name, command in typer.main.get_command(cli).commands.items():
        if not command.hidden and (program != "forj" or name not in COMMANDS):
            yield f"{program} {name}"
            flags = (flag for each in command.params for flag in each.opts + each.secondary_opts)
            yield from (f"{program} {name} {flag}" for flag in flags if flag.startswith("-"))


def surface():
    for name in MODULES:
        module = importlib.import_module(name)
        for public in module.__all__:
            value = getattr(module, public)
            yield from members(f"{name}.{public}", value)
            if public in BUILT or (name == "forj.runtime" and dataclasses.is_dataclass(value)):
                yield from parameters(f"{name}.{public}", value.__init__)
    for returned in RETURNED:
        yield from members(returned.__name__, returned)
    yield from (f"dispatch({option})" for option in DispatchOptions.__optional_keys__)
    app = typer.Typer()
    for name, command in COMMANDS.items():
        app.command(name)(command)
    yield from commands("bin/app", app)
    yield from commands("forj", project.cli)


def test_no_public_name_has_gone_and_none_has_come_unnoticed():
    found, pinned = set(surface()), set(PINNED.read_text().splitlines())
    assert sorted(pinned - found) == [], "programs may depend on these"
    if os.environ.get("UPDATE_GOLDEN"):
        PINNED.write_text("\n".join(sorted(found)) + "\n")
    else:
        assert sorted(found - pinned) == [], "if these are meant to be public, pin them"
