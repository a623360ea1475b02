"""Gives each parameter its provider, and checks the graph: missing, duplicate, cyclic, scopes."""

from collections import deque
from collections.abc import Iterable
from itertools import chain

from forj.codegen.config.project import AppConfig
from forj.codegen.diagnostics import Diagnostic, Diagnostics
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.types import Type
from forj.codegen.scan.model import (
    BuiltIn,
    Declaration,
    Declarations,
    Job,
    Middleware,
    Parameter,
    Provider,
    Refresher,
)
from forj.codegen.validate.results import take_results
from forj.codegen.validate.sources import Sources, without_none

_OUTBOX = "forj.integrations.sqlalchemy.Outbox"


def assign_providers(
    app: AppConfig, found: Declarations, types: TypeReader, diagnostics: Diagnostics
) -> None:
    """Fill in the source of each parameter that something provides."""
    sources = Sources(app, found, types)
    for provider in found.providers:
        first = sources.by_key.setdefault(types.key(provider.provides), provider)
        if first is not provider:
            diagnostics.add(_duplicate_provider(provider, first))
        elif types.key(provider.provides, with_labels=False) == _OUTBOX:
            if found.outbox:
                diagnostics.add(_second_outbox(provider, found.outbox))
            elif provider.scope == "job":
                diagnostics.add(_short_lived_outbox(provider))
            found.outbox = found.outbox or provider

    for misuse in take_results(found, types):
        diagnostics.add(misuse)

    # The list of providers grows during the loop, as `sources` derives some.
    for declaration in chain(found.jobs, found.beside_jobs, found.providers):
        for parameter in declaration.parameters:
            try:
                parameter.source = parameter.source or sources.find(parameter, declaration)
            except Diagnostic as diagnostic:
                diagnostics.add(diagnostic)
                found.may_lack_providers = True


def check_providers(found: Declarations, types: TypeReader, diagnostics: Diagnostics) -> None:
    """Report what is missing or out of scope, and put the providers in dependency order."""
    declarations = [*found.jobs, *found.beside_jobs, *found.providers]
    users = _first_users([*found.jobs, *found.beside_jobs])
    for declaration in declarations:
        for parameter in declaration.parameters:
            if _is_unmet(parameter, declaration):
                if not found.may_lack_providers:
                    near_misses = _near_misses(parameter.type, found.providers, types)
                    diagnostics.add(_missing_provider(parameter, declaration, users, near_misses))
            elif parameter.source == "call_next" and not isinstance(declaration, Middleware):
                diagnostics.add(_misplaced_next(parameter, declaration))
            elif _is_out_of_scope(parameter, declaration):
                diagnostics.add(_scope_mismatch(parameter, declaration))
    found.providers = in_dependency_order(found.providers, diagnostics)


def _near_misses(wanted: Type, providers: list[Provider], types: TypeReader) -> list[str]:
    """A line for each provider whose type differs from `wanted` only by label or by module."""
    notes = []
    plain = types.key(without_none(wanted), with_labels=False)
    for other in providers:
        if types.key(without_none(other.provides), with_labels=False) == plain:
            notes.append(f"{other.provides.expanded} has a provider at {other.site}")
        elif str(other.provides) == str(wanted):
            name = other.provides.write(str)
            notes.append(f"another type of that name has a provider: {name} at {other.site}")
    return notes


def in_dependency_order(
    providers: Iterable[Provider], diagnostics: Diagnostics | None = None
) -> list[Provider]:
    """These providers and all that they need, each after its own needs."""
    ordered: dict[Provider, None] = {}  # used as an ordered set, like `path`
    # A depth-first walk with its own stack, so that a long chain cannot overflow Python's.
    path: dict[Provider, None] = {}
    pending = [iter(providers)]
    while pending:
        provider = next(pending[-1], None)
        if provider is None:
            pending.pop()
            if path:
                ordered[path.popitem()[0]] = None
        elif provider in path:
            if diagnostics is not None:
                diagnostics.add(_cycle(list(path)[list(path).index(provider) :]))
        elif provider not in ordered:
            path[provider] = None
            pending.append(iter(provider.needs))
    return list(ordered)


def _first_users(roots: list[Declaration]) -> dict[Declaration, Declaration]:
    """For each provider, what needs it on the shortest path from a root, to show in errors."""
    users: dict[Declaration, Declaration] = {}
    pending = deque(roots)
    while pending:
        user = pending.popleft()
        for provider in user.needs:
            if provider not in users:
                users[provider] = user
                pending.append(provider)
    return users


def _is_unmet(parameter: Parameter, declaration: Declaration) -> bool:
    """Whether a parameter needs a provider and has none.

    A default will do, unless a later positional argument would then land in its place.
    """
    later = declaration.parameters[declaration.parameters.index(parameter) + 1 :]
    is_in_the_way = any(other.is_positional and other.source for other in later)
    return parameter.source is None and (is_in_the_way or not parameter.has_default)


def _is_out_of_scope(parameter: Parameter, declaration: Declaration) -> bool:
    """Whether something that outlives an attempt asks for a value that does not."""
    source = parameter.source
    if declaration.scope == "job":
        return False
    if source == "ctx":
        return not isinstance(declaration, Middleware)
    return isinstance(source, Provider) and source.scope == "job"


def _missing_provider(
    parameter: Parameter,
    declaration: Declaration,
    users: dict[Declaration, Declaration],
    near_misses: list[str],
) -> Diagnostic:
    path = [declaration]
    while path[-1] in users:
        path.append(users[path[-1]])
    wanted = str(parameter.type)
    notes = [", ".join(f"needed by {user}" for user in path), *near_misses]
    help = f"add @forj.provider to a function that returns {wanted}"
    if any(member.expanded.labels for member in parameter.type.members):
        help += "; or correct or remove the string in Annotated, which chooses the provider"
    else:
        help += ", or to the class itself"
    if isinstance(declaration, Job) and all(p.name != "payload" for p in declaration.parameters):
        help += f"; or, if {parameter.name} is an argument, give it a type that JSON can carry"
    elif isinstance(declaration, Job):
        help += f"; or, if {parameter.name} is data, make it a field of the payload"
    message = f"nothing provides {wanted}"
    return Diagnostic(parameter.site, "missing-provider", message, help, notes)


def _duplicate_provider(provider: Provider, first: Provider | BuiltIn) -> Diagnostic:
    note, help = "forj provides it", "remove this one"
    if isinstance(first, Provider):
        note = f"the other is at {first.site}"
        help = 'remove one, or tell the two apart with a string, as in Annotated[Db, "replica"]'
    message = f"{provider.provides} has two providers"
    return Diagnostic(provider.site, "duplicate-provider", message, help, [note])


def _second_outbox(provider: Provider, first: Provider) -> Diagnostic:
    message = "Outbox has two providers, and workers would sweep only one"
    help = "remove one, and give the other all of the engines"
    notes = [f"the other is at {first.site}"]
    return Diagnostic(provider.site, "duplicate-provider", message, help, notes)


def _cycle(members: list[Provider]) -> Diagnostic:
    first = members[0]
    help = "move what they share into a provider of its own"
    notes = [" needs ".join(map(str, [*members, first.provides]))]
    return Diagnostic(first.site, "provider-cycle", f"{first.provides} needs itself", help, notes)


def _misplaced_next(parameter: Parameter, declaration: Declaration) -> Diagnostic:
    message = f"{declaration.symbol.name} takes a forj.Next, which only middleware is given"
    help = "remove the parameter, or declare the function with @forj.middleware"
    return Diagnostic(parameter.site, "bad-annotation", message, help)


def _scope_mismatch(parameter: Parameter, declaration: Declaration) -> Diagnostic:
    if isinstance(declaration, Middleware):
        message = f"the {declaration} needs {parameter.type}, which is built inside each attempt"
        help = "middleware can use only what is built once; inject this into the handler"
        return Diagnostic(parameter.site, "scope-mismatch", message, help)
    help = "a service can use only what is built once; dispatch a job for the rest"
    if isinstance(declaration, Refresher):
        help = "a refresh function can use only what is built once"
    if isinstance(declaration, Provider):
        help = f'declare {declaration.symbol.name} with @forj.provider(scope="job")'
    message = (
        f"{declaration.symbol.name} outlives a job, but needs {parameter.type}, which does not"
    )
    return Diagnostic(parameter.site, "scope-mismatch", message, help)


def _short_lived_outbox(provider: Provider) -> Diagnostic:
    message = f"{provider.symbol.name} lasts for one attempt, but workers sweep the outbox always"
    return Diagnostic(provider.site, "scope-mismatch", message, 'remove scope="job"')
