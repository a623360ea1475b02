"""Works out a job's unique key and limit keys from its payload."""

import hashlib
import json

from forj.core.bounds import MAX_KEY_LENGTH, MAX_LIMIT_BYTES
from forj.core.controls import Term, limit_term, unique_term
from forj.core.errors import InvalidPayload
from forj.core.limits import FieldPath, field_path, parse_template
from forj.core.manifest import JobSpec
from forj.core.values import canonical, member_at


def unique_terms(spec: JobSpec, payload: object, tenant: str | None) -> list[Term]:
    if spec.unique is None:
        return []
    fields = [_field(spec, payload, field_path(name)) for name in spec.unique.by]
    identity = [spec.name, tenant, fields or canonical(payload)]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return [unique_term(digest[:32], spec.unique.window)]


def limit_terms(spec: JobSpec, payload: object, tenant: str | None) -> list[Term]:
    terms = [limit_term(limit, tenant, _key(spec, payload, limit.key)) for limit in spec.limits]
    for limit, term in zip(spec.limits, terms, strict=True):
        if len(term.key) > MAX_LIMIT_BYTES:
            raise InvalidPayload(
                f'the limit key "{limit.key}" of "{spec.name}" and its tenant come to '
                f"{len(term.key):,} bytes once percent-encoded, over the limit of "
                f"{MAX_LIMIT_BYTES:,}; build it from shorter fields"
            )
    return terms


def _key(spec: JobSpec, payload: object, template: str) -> str:
    pieces = [
        p if isinstance(p, str) else _field(spec, payload, p) for p in parse_template(template)
    ]
    key = "".join(p if isinstance(p, str) else json.dumps(p, sort_keys=True) for p in pieces)
    if len(key) > MAX_KEY_LENGTH:
        raise InvalidPayload(
            f'the limit key "{template}" of "{spec.name}" comes to {len(key):,} characters, over '
            f"the limit of {MAX_KEY_LENGTH}; build it from shorter fields"
        )
    return key


def _field(spec: JobSpec, payload: object, path: FieldPath) -> object:
    try:
        return canonical(member_at(payload, path))
    except KeyError:
        raise InvalidPayload(
            f'the payload of "{spec.name}" has no field "{".".join(path)}", which its unique= or '
            "limits= names"
        ) from None
