"""Payloads and results to JSON bytes and back, with no silent change on the way."""

from typing import Any, NamedTuple

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from forj.core.bounds import MAX_NESTING
from forj.core.errors import InvalidPayload
from forj.core.records import JsonPath
from forj.core.values import changes, restore

_ERRORS_SHOWN = 10

# Parts of a core schema that can hide neither a secret nor a difference from `==`.
_PLAIN_PARTS = {
    *("any", "none", "bool", "int", "float", "decimal", "str", "bytes", "uuid", "enum", "literal"),
    *("date", "time", "datetime", "timedelta", "list", "tuple", "set", "frozenset", "dict"),
    *("model", "model-fields", "model-field", "typed-dict", "typed-dict-field", "default"),
    *("nullable", "union", "tagged-union", "definitions", "definition-ref"),
}


class Encoded(NamedTuple):
    data: bytes
    secrets: tuple[JsonPath, ...] = ()
    change: str | None = None  # how the value that is read would differ from this one


class Codec:
    """Carries the values of one type. `what` names them in errors: 'the payload of "a:b"'.

    Fields are stored under their names, since an alias may differ between writing and reading.
    """

    def __init__(self, annotation: Any, what: str) -> None:
        self._what = what
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            adapter.rebuild(raise_errors=True)
        except (PydanticUserError, NameError) as error:
            reason = str(error).splitlines()[0].partition(". Set `arbitrary")[0]
            raise InvalidPayload(f"{what} has a type that JSON cannot carry: {reason}") from None
        self._serializer = adapter.serializer
        self._validator = adapter.validator
        self._is_plain = _is_plain(adapter.core_schema)

    def decode(self, data: bytes | str) -> Any:
        try:
            return self._validator.validate_json(data, by_alias=True, by_name=True)
        except ValidationError as error:
            if _is_too_deep(error):
                raise self._too_deep() from None
            raise InvalidPayload(f"{self._what} is invalid: {field_errors(error)}") from None

    def encode(self, value: object, max_bytes: int) -> Encoded:
        """Encode a value, and prove by decoding it that its reader will get an equal one."""
        encoded = self.encode_loosely(value, max_bytes)
        if encoded.change:
            raise InvalidPayload(f"{self._what} would not arrive unchanged: {encoded.change}")
        return encoded

    def encode_loosely(self, value: object, max_bytes: int) -> Encoded:
        """The bytes need only be valid; a difference is reported, and not refused."""
        try:
            data = self._serializer.to_json(value, by_alias=False, round_trip=True, warnings=False)
        except (ValueError, TypeError) as error:
            raise self._unwritable(error) from None
        if self._is_plain and len(data) <= max_bytes:
            try:
                if self._validator.validate_json(data, by_alias=True, by_name=True) == value:
                    return tuple.__new__(Encoded, (data, (), None))  # quicker than its constructor
            except ValidationError:
                pass  # perhaps only for an infinity, which pydantic writes as null

        self._check_size(data, max_bytes)
        secrets: list[JsonPath] = []
        try:
            data = to_json(restore(from_json(data), value, (), secrets), inf_nan_mode="constants")
        except ValueError as error:
            raise self._unwritable(error) from None
        self._check_size(data, max_bytes)
        return Encoded(data, tuple(secrets), next(changes(value, self.decode(data)), None))

    def _check_size(self, data: bytes, max_bytes: int) -> None:
        if len(data) > max_bytes:
            raise InvalidPayload(
                f"{self._what} is {len(data):,} bytes, over the limit of {max_bytes:,}; store the "
                "data elsewhere and pass a reference, or raise QUEUE_MAX_PAYLOAD_BYTES"
            )

    def _unwritable(self, error: Exception) -> InvalidPayload:
        if _is_too_deep(error):
            return self._too_deep()
        hint = "; for binary data use pydantic.Base64Bytes" if "invalid utf-8" in str(error) else ""
        return InvalidPayload(f"{self._what} cannot be written as JSON: {error}{hint}")

    def _too_deep(self) -> InvalidPayload:
        return InvalidPayload(
            f"{self._what} contains itself, or is nested deeper than the limit of {MAX_NESTING} "
            "levels; flatten it"
        )


def _is_too_deep(error: Exception) -> bool:
    text = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
    return any(sign in text for sign in ("recursion limit", "depth exceeded", "Circular reference"))


def field_errors(error: ValidationError) -> str:
    """Name each field and its fault, but never its value, which may be a secret."""
    faults = [
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" if fault["loc"] else fault["msg"]
        for fault in error.errors(include_input=False, include_url=False)[:_ERRORS_SHOWN]
    ]
    more = error.error_count() - len(faults)
    return "; ".join(faults) + (f"; and {more} more" if more else "")


def _is_plain(schema: Any) -> bool:
    if isinstance(schema, list | tuple):
        return all(map(_is_plain, schema))
    if not isinstance(schema, dict):
        return True
    kind = schema.get("type")
    if not isinstance(kind, str):  # a table of fields or choices
        return _is_plain(list(schema.values()))
    if kind not in _PLAIN_PARTS or (
        kind == "model" and schema["cls"].__eq__ is not BaseModel.__eq__
    ):
        return False
    return all(
        _is_plain(part) for key, part in schema.items() if key not in ("default", "metadata")
    )
