"""Checks uniqueness and limits: against a job's payload, and against other jobs."""

from collections.abc import Iterator

from forj.codegen.diagnostics import Diagnostic, Site
from forj.codegen.scan.model import Job, Limit
from forj.codegen.validate.fields import Fields
from forj.core.controls import describe_limit
from forj.core.controls.ordered import Ordered
from forj.core.controls.rate import Rate
from forj.core.controls.templates import FieldPath, field_path, parse_template
from forj.core.env import variables_in
from forj.core.text import suggest


def payload_mismatches(job: Job, fields: Fields) -> Iterator[Diagnostic]:
    """Errors for keys that name fields that the payload lacks."""
    for option, declared in (("unique", job.spec.unique), ("debounce", job.spec.debounce)):
        for name in declared.by if declared else ():
            site = job.site_of(option, name)
            yield from _unknown_field(job, fields, field_path(name), "by=", site)
    for limit in job.limits:
        for piece in parse_template(limit.spec.key):
            if isinstance(piece, tuple):
                user = f'the key "{limit.spec.key}"'
                yield from _unknown_field(job, fields, piece, user, limit.site)


def _unknown_field(
    job: Job, fields: Fields, path: FieldPath, user: str, site: Site
) -> Iterator[Diagnostic]:
    names = f'{user} names the field "{".".join(path)}"'
    payload = job.payload
    if job.arguments:
        by_name = {argument.name: argument for argument in job.arguments}
        argument = by_name.get(path[0])
        if argument is None:
            message = f'{names}, but the {job} has no argument "{path[0]}"'
            yield Diagnostic(site, "unknown-field", message, suggest(path[0], by_name))
            return
        if argument.has_default and argument.default is None:
            message = f"{names}, whose default is known only to the handler's module"
            help = "make the default a literal or a constant, or remove it"
            yield Diagnostic(site, "unknown-field", message, help)
        payload, path = argument.type, path[1:]
    if payload is None:
        help = "give the handler that argument, or name no field"
        yield Diagnostic(site, "unknown-field", f"{names}, but the {job} has no payload", help)
    elif path and (missing := fields.first_missing(payload, path)):
        message = f'{names}, but {missing.owner} has no field "{missing.name}"'
        help = "only a model, a dataclass or a typed dict has fields to name"
        help = suggest(missing.name.lower(), missing.known) if missing.known else help
        yield Diagnostic(site, "unknown-field", message, help)


def meaningless_combinations(job: Job) -> Iterator[Diagnostic]:
    def refuse(site: Site, message: str, help: str) -> Diagnostic:
        return Diagnostic(site, "conflicting-options", message, help)

    debounce = job.spec.debounce
    if debounce and job.spec.unique:
        message = "unique keeps the first of equal dispatches, and debounce the last"
        yield refuse(job.site_of("debounce", ""), message, "keep one of the two")
    if debounce and job.spec.schedule:
        message = "a schedule's ticks come at set times, so there is nothing to debounce"
        yield refuse(
            job.site_of("debounce", ""), message, "schedule a job that dispatches this one"
        )
    ordered = {limit.spec.key for limit in job.limits if isinstance(limit.spec, Ordered)}
    for limit in job.limits:
        key = limit.spec.key
        if key in ordered and not isinstance(limit.spec, Ordered | Rate):
            message = f'the key "{key}" is ordered, so its jobs already run one at a time'
            yield refuse(limit.site, message, "remove this limit, or give it a wider key")
        # A debounced job gets a new payload, but keeps the limits of its first.
        compared = [field_path(name) for name in debounce.by] if debounce else []
        for path in (piece for piece in parse_template(key) if isinstance(piece, tuple)):
            if compared and not any(path[: len(each)] == each for each in compared):
                name = ".".join(path)
                message = f'the key "{key}" could change when a later dispatch changes {name}'
                yield refuse(limit.site, message, f'add "{name}" to by= of the Debounce')


def conflicting_limits(jobs: list[Job]) -> Iterator[Diagnostic]:
    """Errors for a key that is limited on two queues, or in two different ways."""
    by_key: dict[str, tuple[Job, Limit]] = {}
    by_count: dict[tuple[str, bool, object], Limit] = {}
    for job in sorted(jobs, key=lambda job: job.site):
        for limit in job.limits:
            key = limit.spec.key
            other, first = by_key.setdefault(_shape(key), (job, limit))
            if other.spec.queue != job.spec.queue:
                queues = f'"{other.spec.queue}" and "{job.spec.queue}"'
                message = f'the limit key "{key}" is declared on the queues {queues}'
                help = "a limit holds within one queue: move the jobs to one, or use two keys"
                notes = [f"the other is at {first.site}"]
                yield Diagnostic(limit.site, "conflicting-limit", message, help, notes)
                continue
            # One key may have a concurrency limit, an order, and a rate for each period.
            kind = (
                limit.spec.per if isinstance(limit.spec, Rate) else isinstance(limit.spec, Ordered)
            )
            first = by_count.setdefault((key, limit.spec.shared, str(kind)), limit)
            if (first.spec, first.refresh) != (limit.spec, limit.refresh):
                message = f'the key "{key}" has two different limits'
                help = "share one module constant between the jobs, or use two keys"
                notes = [f"here: {_describe(limit)}", f"at {first.site}: {_describe(first)}"]
                yield Diagnostic(limit.site, "conflicting-limit", message, help, notes)


def _shape(template: str) -> str:
    """A key without its fields' names, since `user:{id}` and `user:{user_id}` give the same keys.

    A key that is only fields, such as `{id}`, stays as it is, or all such keys would clash.
    """
    texts = [piece for piece in parse_template(template) if isinstance(piece, str)]
    if not any(texts):
        return template
    return "{}".join(texts) + ("{}" if template.endswith("}") else "")


def _describe(limit: Limit) -> str:
    text = describe_limit(limit.spec)
    for variable in variables_in(limit.spec):
        text += f", where {variable} is {variable.default} by default"
    return f"{text} by {limit.refresh}" if limit.refresh else text
