"""What is known at one place in a workflow's handler, whichever way it got there."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from forj.codegen.workflows.origins import Origin, Origins, Turn, merged
from forj.codegen.workflows.values import UNKNOWN, Guard, Scope, Values


@dataclass
class Path:
    """Steps are given by their labels."""

    variables: dict[tuple[Scope, str], Values] = field(default_factory=dict)
    origins: dict[tuple[Scope, str], Origins] = field(default_factory=dict)  # of the variables
    last: frozenset[str] = frozenset()  # each may be the latest step
    beside: frozenset[str] = frozenset()  # the same, of the tasks that have yet to be awaited
    awaited: tuple[str, ...] = ()  # the steps that surely came before, in order
    surely_used: frozenset[str] = frozenset()  # those, and those of other tasks
    maybe_made: frozenset[int] = frozenset()  # calls, by their place in `Calls.made`
    guards: frozenset[str] = frozenset()  # the names to which `flow.added` has said True
    turns: frozenset[Turn] = frozenset()  # each may have been taken
    failed: frozenset[str] = frozenset()  # the steps whose failure may have been caught
    is_live: bool = True  # False after `return`, `raise`, `break` or `continue`

    def copy(self) -> "Path":
        return replace(self, variables=dict(self.variables), origins=dict(self.origins))

    def given(self, test: Origin, outcome: bool, values: Values = UNKNOWN) -> "Path":
        """The branch on which a test has this outcome."""
        branch = self.copy()
        match list(values):
            case [Guard(name, is_negated)]:
                branch.guards |= {name} if is_negated != outcome else set()
            case _:
                branch.turns |= {(test, outcome)}
        return branch

    def await_tasks(self) -> None:
        self.last, self.beside = self.last | self.beside, frozenset()


def join(paths: Sequence[Path]) -> Path:
    """Where branches meet."""
    live = [path for path in paths if path.is_live]
    joined = (live or paths)[0].copy()
    for path in live[1:]:
        for variable, values in path.variables.items():
            joined.variables[variable] = joined.variables.get(variable, values) | values
        for variable, origins in path.origins.items():
            joined.origins[variable] = merged(joined.origins.get(variable, ()), origins)
        joined.turns |= path.turns
        joined.failed |= path.failed
        joined.last |= path.last
        joined.beside |= path.beside
        joined.awaited = tuple(label for label in joined.awaited if label in path.awaited)
        joined.surely_used &= path.surely_used
        joined.maybe_made |= path.maybe_made
        joined.guards &= path.guards
    return joined
