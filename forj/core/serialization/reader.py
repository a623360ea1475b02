"""The slow path of decoding: restores bytes and aliases in the JSON, and then validates it."""

from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema, to_json

from forj.core.serialization.binary import PREFIX, with_bytes
from forj.core.serialization.shapes import Shape
from forj.core.serialization.sidecar import Sidecar

_ANY = SchemaValidator(core_schema.any_schema())  # parses, with the errors of validation
_prepared: ContextVar[object] = ContextVar("prepared")


class Reader:
    """Validates the JSON of one type. Its methods raise pydantic's `ValidationError`."""

    def __init__(self, annotation: Any, adapter: TypeAdapter[Any], shape: Shape) -> None:
        self._annotation = annotation
        self._validate = adapter.validator.validate_json
        self._shape = shape

    def stored(self, text: bytes, sidecar: Sidecar, *, has_names: bool = True) -> Any:
        """Read what the codec wrote. Without `has_names`, some keys may be aliases already."""
        aliases = sidecar.get("aliases")
        has_bytes = "bytes" in sidecar or "byte_keys" in sidecar
        if not (aliases or has_bytes or self._shape.needs_aliases):
            return self._validate(text, by_alias=True, by_name=True)

        # Where aliases are stored, the type's own settings say how to read them.
        by_name = None if aliases == "stored" else True
        read = self._with_bytes if has_bytes else self._as_json
        if aliases == "given":
            plain = self._shape.with_aliases(self._plain(text, sidecar), overwrite=True)
            return read(plain, by_name)
        if aliases is None and self._shape.needs_aliases:
            plain = self._shape.with_aliases(self._plain(text, sidecar), overwrite=has_names)
            # A validator may look for a field by its name, and raise anything without it.
            with suppress(Exception):
                return read(plain, by_name)
        return read(self._plain(text, sidecar), by_name)

    def written(self, text: bytes) -> Any:
        """Read what a person wrote. It has no sidecar, so the type tells where its bytes are."""
        sidecar: Sidecar = {}
        paths = self._shape.bytes_in(self._plain(text, {})) if PREFIX.encode() in text else []
        if paths:
            sidecar["bytes"] = paths
        return self.stored(text, sidecar, has_names=False)

    def _plain(self, text: bytes, sidecar: Sidecar) -> Any:
        return with_bytes(_ANY.validate_json(text), sidecar)

    def _as_json(self, plain: object, by_name: bool | None) -> Any:
        return self._validate(
            to_json(plain, inf_nan_mode="constants"), by_alias=by_name, by_name=by_name
        )

    def _with_bytes(self, plain: object, by_name: bool | None) -> Any:
        validate = partial(self._swapping.validate_json, "null", by_alias=by_name, by_name=by_name)
        token = _prepared.set(plain)
        try:
            return validate()
        except ValidationError as error:
            # A strict field takes a date as text, or a tuple as a list, only straight from JSON.
            with suppress(ValidationError):
                return validate(strict=False)
            raise error from None
        finally:
            _prepared.reset(token)

    @cached_property
    def _swapping(self) -> TypeAdapter[Any]:
        """An adapter that ignores its input, and validates the value in `_prepared` instead.

        Bytes cannot pass through JSON, but the value must still be validated by JSON's rules. A
        "before" validator is the one way to hand Python objects to pydantic's JSON mode.
        """
        swap = BeforeValidator(lambda _: _prepared.get())
        annotation: Any = Annotated[self._annotation, swap]
        return TypeAdapter(annotation)
