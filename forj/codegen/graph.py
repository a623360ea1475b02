"""Gives each parameter its provider, and checks the declarations against each other."""

from collections import deque
from collections.abc import Iterable, Iterator

from forj.codegen.annotations import NONE, Type, Types, union
from forj.codegen.controls import conflicting_limits
from forj.codegen.diagnostics import Diagnostic, Diagnostics
from forj.codegen.model import (
    Declaration,
    Declarations,
    Given,
    Job,
    Middleware,
    Parameter,
    Provider,
    Refresher,
)
from forj.codegen.project import AppConfig
from forj.core.tables import TABLES

_OUTBOX = "forj.integrations.sqlalchemy.Outbox"


def resolve(app: AppConfig, found: Declarations, types: Types, diagnostics: Diagnostics) -> None:
    """Fill in each parameter's source, and put the providers in dependency order."""
    sources: dict[str, Provider | Given] = {"forj.Context": "ctx", "forj.Next": "call_next"}
    for module in (app.output, f"{app.output}.client"):
        sources |= {f"{module}.Jobs": "jobs", f"{module}.SyncJobs": "sync_jobs"}
    for provider in found.providers:
        first = sources.setdefault(types.key(provider.provides), provider)
        if first is not provider:
            diagnostics.add(_duplicate_provider(provider, first))
        elif types.key(provider.provides, with_labels=False) == _OUTBOX:
            if found.outbox:
                diagnostics.add(_second_outbox(provider, found.outbox))
            elif provider.scope == "job":
                diagnostics.add(_short_lived_outbox(provider))
            found.outbox = found.outbox or provider

    declarations = [*found.jobs, *found.beside_jobs, *found.providers]
    for declaration in declarations:
        for parameter in declaration.parameters:
            parameter.source = parameter.source or _source_of(parameter.type, sources, types)

    users = _first_users([*found.jobs, *found.beside_jobs])
    for declaration in declarations:
        for parameter in declaration.parameters:
            if _is_unmet(parameter, declaration):
                if not found.may_lack_providers:
                    alike = _alike(parameter.type, found.providers, types)
                    diagnostics.add(_missing_provider(parameter, declaration, users, alike))
            elif parameter.source == "call_next" and not isinstance(declaration, Middleware):
                diagnostics.add(_misplaced_next(parameter, declaration))
            elif _is_out_of_scope(parameter, declaration):
                diagnostics.add(_scope_mismatch(parameter, declaration))
    for diagnostic in (*_clashing_names(found.jobs), *conflicting_limits(found.jobs)):
        diagnostics.add(diagnostic)
    found.providers = in_dependency_order(found.providers, diagnostics)


def _source_of(
    wanted: Type, sources: dict[str, Provider | Given], types: Types
) -> Provider | Given | None:
    # `Mailer | None` takes a Mailer too.
    for type in (wanted, _without_none(wanted)):
        if source := sources.get(types.key(type)):
            return source
    # There is only one of each of forj's own, so a label on it has nothing to tell apart.
    source = sources.get(types.key(_without_none(wanted), with_labels=False))
    return None if isinstance(source, Provider) else source


def _without_none(type: Type) -> Type:
    return union([member for member in type.members if member != NONE] or [NONE])


def _alike(wanted: Type, providers: list[Provider], types: Types) -> list[str]:
    """Notes on the providers that somebody may have taken for this type's."""
    notes = []
    plain = types.key(_without_none(wanted), with_labels=False)
    for other in providers:
        if types.key(_without_none(other.provides), with_labels=False) == plain:
            notes.append(f"{other.provides.expanded} has a provider at {other.site}")
        elif str(other.provides) == str(wanted):
            name = other.provides.write(str)
            notes.append(f"another type of that name has a provider: {name} at {other.site}")
    return notes


def in_dependency_order(
    providers: Iterable[Provider], diagnostics: Diagnostics | None = None
) -> list[Provider]:
    """These providers and all that they need, each after its own needs."""
    ordered: dict[Provider, None] = {}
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
    """For each provider, its next step on a shortest way to what a worker calls."""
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
    """A default will do, unless a later argument that goes by position would take its place."""
    later = declaration.parameters[declaration.parameters.index(parameter) + 1 :]
    return parameter.source is None and (
        not parameter.has_default or any(other.is_positional and other.source for other in later)
    )


def _is_out_of_scope(parameter: Parameter, declaration: Declaration) -> bool:
    source = parameter.source
    if source == "ctx":
        return not (_has_attempt(declaration) or isinstance(declaration, Middleware))
    return isinstance(source, Provider) and source.scope == "job" and not _has_attempt(declaration)


def _has_attempt(declaration: Declaration) -> bool:
    return isinstance(declaration, Job) or (
        isinstance(declaration, Provider) and declaration.scope == "job"
    )


def _missing_provider(
    parameter: Parameter,
    declaration: Declaration,
    users: dict[Declaration, Declaration],
    alike: list[str],
) -> Diagnostic:
    chain = [declaration]
    while chain[-1] in users:
        chain.append(users[chain[-1]])
    wanted = str(parameter.type)
    notes = [", ".join(f"needed by {user}" for user in chain), *alike]
    help = f"add @forj.provider to a function that returns {wanted}"
    if any(member.expanded.labels for member in parameter.type.members):
        help += "; or correct or remove the string in Annotated, which chooses the provider"
    else:
        help += ", or to the class itself"
    if isinstance(declaration, Job) and all(p.name != "payload" for p in declaration.parameters):
        help += f"; or, if {parameter.name} is the job's data, name it payload"
    message = f"nothing provides {wanted}"
    return Diagnostic(parameter.site, "missing-provider", message, help=help, notes=notes)


def _duplicate_provider(provider: Provider, first: Provider | Given) -> Diagnostic:
    help = 'remove one, or tell the two apart with a string, as in Annotated[Db, "replica"]'
    return Diagnostic(
        provider.site,
        "duplicate-provider",
        f"{provider.provides} has two providers",
        notes=["forj provides it" if isinstance(first, str) else f"the other is at {first.site}"],
        help="remove this one" if isinstance(first, str) else help,
    )


def _second_outbox(provider: Provider, first: Provider) -> Diagnostic:
    return Diagnostic(
        provider.site,
        "duplicate-provider",
        "Outbox has two providers, and workers would sweep only one",
        notes=[f"the other is at {first.site}"],
        help="remove one, and give the other all of the engines",
    )


def _cycle(members: list[Provider]) -> Diagnostic:
    return Diagnostic(
        members[0].site,
        "provider-cycle",
        f"{members[0].provides} needs itself",
        notes=[" needs ".join([*map(str, members), str(members[0].provides)])],
        help="move what they share into a provider of its own",
    )


def _misplaced_next(parameter: Parameter, declaration: Declaration) -> Diagnostic:
    message = f"{declaration.symbol.name} takes a forj.Next, which only middleware is given"
    help = "remove the parameter, or declare the function with @forj.middleware"
    return Diagnostic(parameter.site, "bad-annotation", message, help=help)


def _scope_mismatch(parameter: Parameter, declaration: Declaration) -> Diagnostic:
    if isinstance(declaration, Middleware):
        message = f"the {declaration} needs {parameter.type}, which is built inside each attempt"
        help = "middleware can use only what is built once; inject this into the handler"
        return Diagnostic(parameter.site, "scope-mismatch", message, help=help)
    help = "a service can use only what is built once; dispatch a job for the rest"
    if isinstance(declaration, Refresher):
        help = "a refresh function can use only what is built once"
    if isinstance(declaration, Provider):
        help = f'declare {declaration.symbol.name} with @forj.provider(scope="job")'
    message = (
        f"{declaration.symbol.name} outlives a job, but needs {parameter.type}, which does not"
    )
    return Diagnostic(parameter.site, "scope-mismatch", message, help=help)


def _short_lived_outbox(provider: Provider) -> Diagnostic:
    message = f"{provider.symbol.name} lasts for one attempt, but workers sweep the outbox always"
    return Diagnostic(provider.site, "scope-mismatch", message, help='remove scope="job"')


def _clashing_names(jobs: list[Job]) -> Iterator[Diagnostic]:
    by_name: dict[str, Job] = {}
    by_view: dict[str, Job] = {}
    for job in sorted(jobs, key=lambda job: job.site):
        for name in (job.spec.name, *job.spec.aliases):
            if (first := by_name.setdefault(name, job)) is not job:
                yield Diagnostic(
                    job.site,
                    "duplicate-job",
                    f'the job name "{name}" is used twice',
                    notes=[f"the other is at {first.site}"],
                    help="give each handler a name of its own",
                )
        if job.spec.view in TABLES:
            yield Diagnostic(
                job.site,
                "hidden-table",
                f'the SQL view of "{job.spec.name}" would hide the built-in table {job.spec.view}',
                help="rename the job; keep the old name in aliases= if jobs are stored under it",
            )
        first = by_view.setdefault(job.spec.view, job)
        if first.spec.name != job.spec.name:
            both = f"jobs.{job.attribute}"
            if first.attribute != job.attribute:
                both = f"the SQL view {job.spec.view}"
            yield Diagnostic(
                job.site,
                "duplicate-attribute",
                f'"{job.spec.name}" and "{first.spec.name}" would both be {both}',
                notes=[f"the other is at {first.site}"],
                help="rename one of them",
            )
