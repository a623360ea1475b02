"""Works out a job's controls, from its declaration and its payload."""

import json

from forj.core.bounds import MAX_KEY_LENGTH, MAX_LIMIT_BYTES
from forj.core.controls import limit_type
from forj.core.controls.base import Control
from forj.core.controls.debounce import DebounceKey
from forj.core.controls.expiry import Expiry
from forj.core.controls.templates import FieldPath, field_path, parse_template
from forj.core.controls.unique import UniqueKey
from forj.core.durations import to_millis
from forj.core.errors import InvalidPayload
from forj.core.manifest import JobSpec
from forj.core.records import Header
from forj.core.serialization.canonical import canonical, member_at


def controls_of(
    spec: JobSpec, header: Header, payload: object, *, is_step: bool
) -> tuple[Control, ...]:
    """In the order that a claim asks them. A job that is too late should not be parked first."""
    controls: list[Control] = []
    if expires := header.expires or spec.expires:
        controls.append(Expiry(Expiry.kind, to_millis(expires)))
    if spec.unique and not is_step:
        controls.append(UniqueKey.of(spec.unique, _identity(spec, header, payload, spec.unique.by)))
    if spec.debounce and not is_step:
        identity = _identity(spec, header, payload, spec.debounce.by)
        controls.append(DebounceKey.of(spec.debounce, identity))
    # A job that is not first in its line should not stand in the way of those that wait for room.
    limits = sorted(_limits(spec, payload, header.tenant), key=lambda limit: not limit.has_line)
    return (*controls, *limits)


def _identity(spec: JobSpec, header: Header, payload: object, by: tuple[str, ...]) -> object:
    fields = [_field(spec, payload, field_path(name)) for name in by]
    return [spec.name, header.tenant, fields or canonical(payload)]


def _limits(spec: JobSpec, payload: object, tenant: str | None) -> tuple[Control, ...]:
    by_key: dict[str, Control] = {}
    for declared in spec.limits:
        owner = None if declared.shared else tenant or ""
        limit = limit_type(declared).of(declared, owner, _key(spec, payload, declared.key))
        if len(limit.key) > MAX_LIMIT_BYTES:
            raise InvalidPayload(
                f'the limit key "{declared.key}" of "{spec.name}" and its tenant come to '
                f"{len(limit.key):,} bytes once percent-encoded, over the limit of "
                f"{MAX_LIMIT_BYTES:,}; build it from shorter fields"
            )
        # Where two templates come to one key, the job takes one slot, under the lower limit.
        if limit.key not in by_key or limit.number < by_key[limit.key].number:
            by_key[limit.key] = limit
    return tuple(by_key.values())


def _key(spec: JobSpec, payload: object, template: str) -> str:
    """Fill a limit's template, such as "org:{org_id}", with the payload's fields."""
    key = ""
    for piece in parse_template(template):
        value = piece if isinstance(piece, str) else _field(spec, payload, piece)
        key += value if isinstance(value, str) else json.dumps(value, sort_keys=True)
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
