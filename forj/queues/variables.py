"""Gives each `forj.Env` in an app's jobs its value."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from forj.core.declarations import POLICY_READERS
from forj.core.env import Env, resolve, variables_in
from forj.core.errors import InvalidOption
from forj.core.manifest import App, JobSpec
from forj.core.schedules import OFF

# Takes a variable's name. Returns its text, and where that was found; or None if it has none.
LookUp = Callable[[str], tuple[str, str] | None]


@dataclass(frozen=True)
class Variable:
    """One use of a variable, and the value in force there."""

    name: str
    job: str
    option: str
    value: float | str
    source: str  # "environment", ".env" or "default"


def variable_names(app: App) -> set[str]:
    return {variable.name for job in app.jobs for variable in variables_in(job)}


class VariableReader:
    """Resolves an app. It collects what it has read, and the problems instead of raising them."""

    def __init__(self, look_up: LookUp) -> None:
        self.variables: list[Variable] = []
        self.problems: list[str] = []
        self._look_up = look_up

    def resolved(self, app: App) -> App:
        if not variable_names(app):
            return app
        return replace(
            app, jobs=tuple(replace(job, **dict(self._options(job))) for job in app.jobs)
        )

    def _options(self, job: JobSpec) -> Iterator[tuple[str, Any]]:
        for option, declared in vars(job).items():
            if any(variables_in(declared)):
                try:
                    yield option, self._option(job, option, declared)
                except InvalidOption as error:
                    self.problems.append(str(error))

    def _option(self, job: JobSpec, option: str, declared: object) -> object:
        if option == "schedule" and isinstance(declared, tuple):  # each may be off by itself
            schedules = (self._option(job, option, each) for each in declared)
            return tuple(filter(None, schedules)) or None
        uses = {env: self._read(env, job, option) for env in variables_in(declared)}
        self.variables += uses.values()
        if option == "schedule" and any(str(use.value).lower() == OFF for use in uses.values()):
            return None
        for env in variables_in(declared):
            if env.check:
                _blaming([uses[env]], env.check, uses[env].value)

        def read_whole(value: object) -> object:
            return POLICY_READERS[option](resolve(value, lambda env: uses[env].value))

        # What is wrong now is no default, since `forj generate` has checked those.
        given = [use for use in uses.values() if use.source != "default"]
        return _blaming(given or list(uses.values()), read_whole, declared)

    def _read(self, env: Env, job: JobSpec, option: str) -> Variable:
        if found := self._look_up(env.name):
            text, source = found
            return Variable(env.name, job.name, option, _number_or_text(text), source)
        if env.default is None:
            raise InvalidOption(
                f'{env.name} is not set, and the {option} of "{job.name}" has no default; '
                "set it in the environment or in .env"
            )
        return Variable(env.name, job.name, option, env.default, "default")


def _blaming(uses: list[Variable], check: Callable[[Any], object], value: object) -> object:
    try:
        return check(value)
    except InvalidOption as error:
        names = " or ".join(use.name + (" in .env" if use.source == ".env" else "") for use in uses)
        place = f'the {uses[0].option} of "{uses[0].job}"'
        raise InvalidOption(f"{names} is not valid as {place}: {error}") from None


def _number_or_text(text: str) -> float | str:
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?[0-9]{0,18}\.[0-9]{1,18}", text) else text
