"""The shape of a type's stored values, as JSON Schema.

It differs from pydantic's in what decides whether a stored value still loads: it adds what that
schema leaves out (aliases, the types of keys, rules on dates and decimals), and drops prose and
defaults.
"""

from datetime import timedelta
from decimal import Decimal
from typing import Any, TypeAlias

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from forj.core.serialization.shapes import alias_paths

Schema: TypeAlias = dict[str, Any]

_KEPT_RULES = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
    "max_digits": "maxDigits",
    "decimal_places": "maxDecimalPlaces",
    "tz_constraint": "timeZone",
    "now_op": "relativeToNow",
    "allowed_schemes": "schemes",
}
_PROSE = {"default", "deprecated", "description", "examples", "readOnly", "writeOnly"}
_SUBSCHEMAS = {
    "additionalProperties",
    "anyOf",
    "contentSchema",
    "items",
    "keys",
    "oneOf",
    "prefixItems",
}


class NotJson(Exception):
    """A type, or the part of it at `path`, cannot make the trip through JSON."""

    def __init__(self, reason: str, path: tuple[str, ...] = ()) -> None:
        super().__init__(f'the field "{".".join(path)}" {reason}' if path else f"it {reason}")
        self.reason, self.path = reason, path


def schema_of(annotation: Any) -> Schema:
    schema = TypeAdapter(annotation).json_schema(by_alias=False, schema_generator=_StoredForm)
    return dict(_without_prose(schema))


class _StoredForm(GenerateJsonSchema):
    """pydantic's generator, changed to describe what the codec stores and accepts."""

    def emit_warning(self, kind: Any, detail: str) -> None:
        """pydantic warns of defaults that it cannot write, and those are dropped anyway."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        kind = schema.get("cls").__name__ if "cls" in schema else schema["type"]
        raise NotJson(f"holds a {kind}, which has no JSON form")

    def is_subclass_schema(self, schema: Any) -> Schema:
        raise NotJson("holds a class, which has no JSON form")

    def generator_schema(self, schema: Any) -> Schema:
        raise NotJson("holds an iterator, which can be read only once; use a list")

    def _or_anything(self, schema: Any) -> Schema:
        """A validator may build from JSON what pydantic alone could not."""
        try:
            return self._inherited(schema)
        except NotJson as error:
            if error.path:
                raise
            return {}

    function_plain_schema = function_before_schema = function_wrap_schema = _or_anything

    def decimal_schema(self, schema: Any) -> Schema:
        return {"type": "string", "format": "decimal", **_rules(schema)}

    def _with_rules(self, schema: Any) -> Schema:
        return self._inherited(schema) | _rules(schema)

    date_schema = time_schema = datetime_schema = timedelta_schema = url_schema = _with_rules

    def _inherited(self, schema: Any) -> Schema:
        """What pydantic's own method for this type of schema gives."""
        return dict(getattr(super(), f"{schema['type'].replace('-', '_')}_schema")(schema))

    def float_schema(self, schema: Any) -> Schema:
        finite = {"finite": True} if schema.get("allow_inf_nan") is False else {}
        return super().float_schema(schema) | finite

    def dict_schema(self, schema: Any) -> Schema:
        keys, values = (
            self.generate_inner(schema[part]) if part in schema else {}
            for part in ("keys_schema", "values_schema")
        )
        if keys.get("type") == "array":
            raise NotJson("has collections as keys, and JSON keys are text")
        found = {"type": "object", "keys": keys, "additionalProperties": values}
        self.update_with_validations(found, schema, self.ValidationsMapping.object)
        return found

    def _named_required_fields_schema(self, named_required_fields: Any) -> Schema:
        """Add each field's aliases, and put its name in the path of a `NotJson`.

        This overrides a private method of pydantic's, since its public hooks for a field are not
        told the field's name. `test_json_schema.py` fails if it is no longer called.
        """
        properties, required = {}, []
        for name, is_required, field in named_required_fields:
            try:
                one = super()._named_required_fields_schema([(name, is_required, field)])
            except NotJson as error:
                raise NotJson(error.reason, (name, *error.path)) from None
            if is_required and field.get("serialization_exclude"):
                raise NotJson("is required, but excluded from what is stored", (name,))
            if name in one["properties"]:
                properties[name] = one["properties"][name]
                aliases = sorted(_alias_keys(field) - {name})
                if aliases:
                    properties[name] = properties[name] | {"aliases": aliases}
                if is_required:
                    required.append(name)
        return {"type": "object", "properties": properties, "required": sorted(required)}


def _rules(schema: Any) -> Schema:
    """A core schema's constraints, under their names in JSON Schema."""

    def plain(value: Any) -> object:
        if isinstance(value, timedelta):
            return value.total_seconds()
        if isinstance(value, Decimal):
            return float(value)
        return value.isoformat() if hasattr(value, "isoformat") else value

    return {ours: plain(schema[key]) for key, ours in _KEPT_RULES.items() if key in schema}


def _alias_keys(field: Any) -> set[str]:
    """A field's aliases that are single keys, and not paths into nested data."""
    return {path[0] for path in alias_paths(field) if len(path) == 1 and isinstance(path[0], str)}


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_prose(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            kept[key] = {name: _without_prose(item) for name, item in value.items()}
        elif key == "discriminator":
            kept[key] = value["propertyName"] if isinstance(value, dict) else value
        elif key == "title":
            if "properties" in schema or "enum" in schema:
                kept[key] = value  # only to name it in messages
        elif key in _KEPT_RULES:  # pydantic leaves these as they are around a validator
            kept |= _rules({key: value})
        elif key not in _PROSE:
            kept[key] = _without_prose(value) if key in _SUBSCHEMAS else value
    return kept
