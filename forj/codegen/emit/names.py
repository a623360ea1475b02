"""Chooses the names of variables and functions in generated code, so that none clash."""

import builtins
import keyword
import re
from itertools import chain, count

from forj.codegen.resolve.symbols import Symbol
from forj.codegen.resolve.types import Type
from forj.codegen.scan.model import Declaration, Declarations, Job, Provider

# `site`, gettext and a REPL each add built-ins. Listing them keeps the output the same everywhere.
_BUILTINS = {*vars(builtins), "_", "copyright", "credits", "exit", "help", "license", "quit"}
# What the templates use as variables.
_TEMPLATE_NAMES = (
    "Harness _app annotations attempt call call_next ctx current harness import_dispatch_hooks "
    "jobs key new_providers payload providers scope self sync_jobs"
)
# Imported under these names, so no variable may have one.
_TEMPLATE_IMPORTS = {"forj", "runtime", "field"}


class Names:
    """What generated code calls each declaration, in every file."""

    def __init__(self, found: Declarations) -> None:
        self.taken = {*_TEMPLATE_NAMES.split(), *_TEMPLATE_IMPORTS}
        self.binder: dict[Declaration, str] = {}  # the function that injects its arguments
        self.variable: dict[Provider, str] = {}  # holds its value
        self.opener: dict[Provider, str] = {}  # the function that builds its value once
        self.taken |= {job.attribute for job in found.jobs}
        if found.outcome_hooks:
            self.taken.add("outcome")
        for job in found.jobs:
            self.binder[job] = unique([f"bind_{job.attribute}"], self.taken)
        for other in found.beside_jobs:
            wanted = [other.symbol.name, qualified(other.symbol, other.symbol.name)]
            self.binder[other] = unique([f"bind_{name}" for name in wanted], self.taken)
        # Declared providers go first, so that a derived one never changes their names.
        for provider in sorted(found.providers, key=_naming_order):
            name = _snake_case(provider.symbol.name)
            if provider.is_base:
                name = _words_of(provider.provides)
            elif provider.origin:
                name = "_".join([*map(_words_of, provider.provides.expanded.arguments), name])
            name = unique([name, qualified(provider.symbol, name)], self.taken)
            self.variable[provider] = name
            self.opener[provider] = unique([f"open_{name}"], self.taken)
        # The stem of the names of a job's classes in the client, if it has arguments.
        self.stem: dict[Job, str] = {}
        stems: set[str] = set()
        for job in filter(lambda job: job.arguments, found.jobs):
            words = (word[:1].upper() + word[1:] for word in job.attribute.split("_"))
            self.stem[job] = stem = unique(["".join(words)], stems)
            stems |= {f"Sync{stem}", stem.removeprefix("Sync")}  # for the blocking client's class
        # What to import a handler or a provider as, if its own name is taken.
        self.fallbacks = {
            **{p.symbol: f"provide_{_snake_case(p.symbol.name)}" for p in found.generic_providers},
            **{p.symbol: f"provide_{name}" for p, name in self.variable.items() if not p.origin},
            **{job.symbol: f"handle_{job.attribute}" for job in found.jobs},
        }
        self.taken -= _TEMPLATE_IMPORTS  # free for the imports themselves


def _naming_order(provider: Provider) -> tuple[bool, Symbol, str]:
    return provider.origin is not None, provider.symbol, str(provider.provides)


def _words_of(type: Type) -> str:
    """`user_repo` for `Repo[User]`."""
    words = map(_snake_case, re.findall(r"\w+", str(type)))
    return "_".join(reversed(list(words)))


def _snake_case(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower().strip("_")
    return words if words.isidentifier() else f"provided_{words}"


def unique(wanted: list[str], taken: set[str]) -> str:
    """Take the first of these names that is free, or else the last with a number."""
    numbered = (f"{wanted[-1]}_{number}" for number in count(2))
    name = next(name for name in chain(wanted, numbered) if name not in taken and _is_usable(name))
    taken.add(name)
    return name


def _is_usable(name: str) -> bool:
    is_mangled = name.startswith("__")  # inside a class
    return not (is_mangled or keyword.iskeyword(name) or name in _BUILTINS)


def qualified(symbol: Symbol, name: str) -> str:
    """`name` with the last part of the symbol's module before it, such as `mail_client`."""
    return f"{symbol.module.rpartition('.')[2].strip('_') or 'module'}_{name}"
