"""Encodes payloads and results as JSON and decodes them, and never changes one silently.

Encoding decodes its own output and compares that with the original. It has three tiers, and most
values end in the first:

1. A small value of simple types is written by pydantic, after a quick check of its size.
2. Any other is first scanned, for its size and for what belongs in the sidecar.
3. If pydantic's JSON does not bring it back equal, each `_Form` is tried in turn.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache
from itertools import product
from typing import Any, Literal, NamedTuple, cast
from zoneinfo import ZoneInfoNotFoundError

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json
from typing_extensions import is_typeddict

from forj.core.bounds import too_deep, too_large
from forj.core.errors import InvalidPayload
from forj.core.records import JsonPath, compact_json
from forj.core.serialization.binary import dump_with_bytes
from forj.core.serialization.compare import first_change
from forj.core.serialization.marks import apply_marks, unset_marks
from forj.core.serialization.members import substituted
from forj.core.serialization.quick_check import has_only_fields, room_left
from forj.core.serialization.reader import Reader
from forj.core.serialization.repair import Repair
from forj.core.serialization.scan import ValueScan
from forj.core.serialization.shapes import Shape
from forj.core.serialization.sidecar import SEPARATOR, Marks, Sidecar
from forj.core.text import shorten

_ERRORS_SHOWN = 10
_LONGEST_FAULT = 300
_LONGEST_CACHED = 256  # bytes of a sidecar


class Encoded(NamedTuple):
    """A value's stored bytes, and the paths of the secrets in them."""

    data: bytes
    secrets: tuple[JsonPath, ...] = ()
    change: str | None = None  # how the decoded value would differ from the original


class _Form(NamedTuple):
    """One way to write a value. The first that brings it back unchanged is stored."""

    aliases: Literal["given", "stored"] | None
    omits_defaults: bool  # for a default that its own field would refuse or change
    marks_bytes: bool


class Codec:
    """Encodes and decodes the values of one type. `what` names them in errors.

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
        self.shape = Shape(adapter.core_schema)
        self._serializer = adapter.serializer
        self._validator = adapter.validator
        self._reader = Reader(annotation, adapter, self.shape)
        # Plain types need no repair, so `==` is proof enough that a value has survived.
        self._is_plain = self.shape.is_plain and not self.shape.needs_aliases
        is_model = type(annotation) is type(BaseModel) and has_only_fields(annotation)
        self._plain_model: Any = annotation if self._is_plain and is_model else None

    def decode(self, data: bytes) -> Any:
        """Read what `encode` has written, in this version or an earlier one."""
        text, _, line = data.partition(SEPARATOR)
        try:
            if not line and self._is_plain:
                return self._validator.validate_json(text, by_alias=True, by_name=True)
            is_short = len(line) <= _LONGEST_CACHED
            # For speed, the commonest sidecar is applied here: one that only lists unset fields.
            unset = _only_unset(self._plain_model, line) if self._plain_model and is_short else None
            if unset:
                model = self._validator.validate_json(text, by_alias=True, by_name=True)
                model.__pydantic_fields_set__.difference_update(unset)
                return model
            sidecar = _short_sidecar(line) if is_short else _read_sidecar(line)
            return apply_marks(self._reader.stored(text, sidecar), sidecar)
        except ValidationError as error:
            raise self._invalid(error) from None
        except ZoneInfoNotFoundError as error:
            raise InvalidPayload(
                f"{self._what} cannot be read here: {error.args[0]}; install or upgrade tzdata"
            ) from None

    def parse(self, text: str) -> Any:
        """Read JSON that a person has written."""
        try:
            return self._reader.written(text.encode(errors="surrogatepass"))
        except ValidationError as error:
            raise self._invalid(error) from None

    def encode(self, value: object, max_bytes: int) -> Encoded:
        """Encode a value, and prove by decoding it that its reader will get an equal one."""
        encoded = self.encode_loosely(value, max_bytes)
        if encoded.change:
            raise InvalidPayload(f"{self._what} would not arrive unchanged: {encoded.change}")
        return encoded

    def encode_loosely(self, value: Any, max_bytes: int) -> Encoded:
        """Like `encode`, but a difference is reported in `change`, and not refused."""
        is_model = type(value) is self._plain_model
        parts = value.__dict__.values() if is_model else (value,)
        if self._is_plain and room_left(parts, max_bytes) >= 0:
            data = self._proven_json(value, max_bytes, is_model)
            if data:
                if is_model and len(value.__pydantic_fields_set__) != len(parts):
                    data += _unset_line(self._plain_model, frozenset(value.__pydantic_fields_set__))
                return tuple.__new__(Encoded, (data, (), None))  # quicker than its constructor

        try:
            return self._encode_scanned(value, max_bytes, is_model)
        except RecursionError:
            raise too_deep(self._what) from None

    def _encode_scanned(self, value: object, max_bytes: int, is_model: bool) -> Encoded:
        scan = ValueScan(self._what, max_bytes, self.shape.may_shrink)
        marks = scan.visit(value)
        if scan.drained:
            value = substituted(value, scan.drained)
        data = self._proven_json(value, max_bytes, is_model) if self._is_plain else None
        if data:
            return Encoded(_joined(data, marks))
        return self._in_best_form(value, marks or {}, scan, max_bytes)

    def _proven_json(self, value: object, max_bytes: int, is_model: bool) -> bytes | None:
        """pydantic's own JSON, if that fits and `==` shows that it needs no repair."""
        try:
            data = self._serializer.to_json(value, by_alias=False, round_trip=True, warnings=False)
            if len(data) > max_bytes:
                return None
            copy = self._validator.validate_json(data, by_alias=True, by_name=True)
        except (ValueError, TypeError):
            return None
        is_equal = copy.__dict__ == value.__dict__ if is_model else copy == value
        return data if is_equal else None

    def _in_best_form(
        self, value: object, marks: Marks, scan: ValueScan, max_bytes: int
    ) -> Encoded:
        """Use the first form that brings the value back unchanged, or explain why none does."""
        changed: dict[bool, Encoded] = {}
        errors: dict[bool, Exception] = {}
        for form in self._forms(bool(marks), bool(scan.blobs)):
            try:
                encoded = self._in_form(form, value, marks, scan, max_bytes)
            except Exception as error:  # a validator may raise anything at unexpected keys
                errors.setdefault(form.marks_bytes, error)
                continue
            if encoded.change is None:
                return encoded
            changed.setdefault(form.marks_bytes, encoded)
        # Prefer to report a form that marked its bytes (the key True). The others fail on the
        # bytes alone, which would hide the real fault.
        if changed:
            return changed[max(changed)]
        raise errors[max(errors)]

    def _forms(self, has_marks: bool, has_bytes: bool) -> Iterator[_Form]:
        aliases: list[Literal["given", "stored"] | None] = [None]
        if self.shape.has_aliases:
            aliases += ["given", "stored"]
        omissions = [False, True] if has_marks else [False]
        markings = [False, True] if has_bytes else [False]
        return map(_Form._make, product(aliases, omissions, markings))

    def _in_form(
        self, form: _Form, value: object, marks: Marks, scan: ValueScan, max_bytes: int
    ) -> Encoded:
        by_alias = form.aliases == "stored"
        repair = Repair(by_alias=by_alias, omits_defaults=form.omits_defaults)

        def dump(source: object) -> Any:
            text = self._serializer.to_json(
                source, by_alias=by_alias, round_trip=True, warnings=False
            )
            if not form.marks_bytes:  # tokens may be longer than the bytes that they replace
                self._check_size(text, max_bytes)
            repair.secrets.clear()
            return repair.of(from_json(text), source)

        sidecar: Sidecar = {}
        try:
            if form.marks_bytes:
                plain, sidecar, texts = dump_with_bytes(value, scan.blobs, dump)
            else:
                plain, texts = dump(value), {}
            text = to_json(plain, inf_nan_mode="constants")
        except InvalidPayload:
            raise
        except (ValueError, TypeError) as error:
            raise self._unwritable(error) from None
        self._check_size(text, max_bytes)
        if form.aliases:
            sidecar["aliases"] = form.aliases
        data = _joined(text, {**marks, **sidecar})
        # A secret's path may pass through a key of bytes, which was a token when it was recorded.
        secrets = [tuple(texts.get(step, step) for step in path) for path in repair.secrets]
        return Encoded(data, tuple(secrets), first_change(value, self.decode(data)))

    def _check_size(self, data: bytes, max_bytes: int) -> None:
        if len(data) > max_bytes:
            raise too_large(self._what, max_bytes, len(data))

    def _invalid(self, error: ValidationError) -> InvalidPayload:
        faults = field_errors(error)
        if _is_too_deep(faults):
            return too_deep(self._what)
        return InvalidPayload(f"{self._what} is invalid: {faults}")

    def _unwritable(self, error: Exception) -> InvalidPayload:
        if _is_too_deep(str(error)):
            return too_deep(self._what)
        reason = shorten(str(error), _LONGEST_FAULT)
        return InvalidPayload(f"{self._what} cannot be written as JSON: {reason}")


class PayloadCodec(Codec):
    """Also reads "no payload" as a record with no fields, so that a job can gain optional ones."""

    def __init__(self, annotation: Any, what: str) -> None:
        super().__init__(annotation, what)
        is_model = isinstance(annotation, type(BaseModel)) and not issubclass(annotation, RootModel)
        self._null = b"null"
        if is_model or is_dataclass(annotation) or is_typeddict(annotation):
            self._null = b"{}"

    def decode(self, data: bytes) -> Any:
        return Codec.decode(self, self._null if data == b"null" else data)

    def nothing(self) -> Any:
        """The payload of a job that is given none, as by a schedule."""
        return self.decode(b"null")


def field_errors(error: ValidationError) -> str:
    """Name each field and its fault, but never its value, which may be a secret."""
    faults = []
    for fault in error.errors(include_input=False, include_url=False)[:_ERRORS_SHOWN]:
        where = shorten(".".join(map(str, fault["loc"])), _LONGEST_FAULT)
        reason = shorten(fault["msg"], _LONGEST_FAULT)
        faults.append(f"{where}: {reason}" if where else reason)
    more = error.error_count() - len(faults)
    return "; ".join(faults) + (f"; and {more} more" if more else "")


def _joined(text: bytes, sidecar: object) -> bytes:
    if not sidecar:
        return text
    try:
        return text + SEPARATOR + to_json(sidecar)
    except ValueError:  # marks nest twice as deep as their value: too deep for pydantic
        return text + SEPARATOR + compact_json(sidecar).encode()


def _is_too_deep(text: str) -> bool:
    return any(sign in text for sign in ("recursion limit", "depth exceeded", "Circular reference"))


@lru_cache(maxsize=1_024)
def _unset_line(model: type[BaseModel], fields_set: frozenset[str]) -> bytes:
    return _joined(b"", unset_marks(model, fields_set))


@lru_cache(maxsize=1_024)
def _only_unset(model: type[BaseModel], line: bytes) -> frozenset[str] | None:
    """The fields that a sidecar lists as unset, if that is all it says and none was renamed."""
    sidecar = _read_sidecar(line)
    unset = frozenset(sidecar.get("unset", ()))
    return unset if len(sidecar) == 1 and unset <= model.model_fields.keys() else None


def _read_sidecar(line: bytes) -> Sidecar:
    with suppress(ValueError, RecursionError):
        sidecar = json.loads(line or "{}")
        if isinstance(sidecar, dict):
            return cast(Sidecar, sidecar)
    raise InvalidPayload("the stored value is damaged: its second line is no JSON object")


_short_sidecar = lru_cache(maxsize=256)(_read_sidecar)  # most values of one type share theirs
