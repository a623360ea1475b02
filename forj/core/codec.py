"""Payloads and results to JSON bytes and back, with no silent change on the way."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import product
from typing import Any, Literal, NamedTuple, cast
from zoneinfo import ZoneInfoNotFoundError

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from forj.core.binary import dump_with_bytes
from forj.core.bounds import too_deep, too_large
from forj.core.errors import InvalidPayload
from forj.core.glance import has_only_fields, room_after
from forj.core.marks import marked, unset_marks
from forj.core.members import substituted
from forj.core.reading import Reader
from forj.core.records import JsonPath, compact_json
from forj.core.shapes import Shape
from forj.core.sidecar import SEPARATOR, Marks, Sidecar
from forj.core.survey import Survey
from forj.core.text import shorten
from forj.core.values import Repair, first_change

_ERRORS_SHOWN = 10
_LONGEST_FAULT = 300
_LONGEST_CACHED = 256  # bytes of a sidecar


class Encoded(NamedTuple):
    data: bytes
    secrets: tuple[JsonPath, ...] = ()
    change: str | None = None  # how the value that is read would differ from this one


class _Form(NamedTuple):
    """One way to write a value. The first that brings it back unchanged is stored."""

    aliases: Literal["given", "stored"] | None
    omits_defaults: bool  # for a default that its own field would refuse or change
    marks_bytes: bool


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
        self.shape = Shape(adapter.core_schema)
        self._serializer = adapter.serializer
        self._validator = adapter.validator
        self._reader = Reader(annotation, adapter, self.shape)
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
            if self._plain_model and is_short and (unset := _only_unset(self._plain_model, line)):
                model = self._validator.validate_json(text, by_alias=True, by_name=True)
                model.__pydantic_fields_set__.difference_update(unset)  # the usual payload
                return model
            sidecar = _short_sidecar(line) if is_short else _read_sidecar(line)
            return marked(self._reader.stored(text, sidecar), sidecar)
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
        """The bytes need only be valid; a difference is reported, and not refused."""
        is_model = type(value) is self._plain_model
        parts = value.__dict__.values() if is_model else (value,)
        is_usual = self._is_plain and room_after(parts, max_bytes) >= 0
        if is_usual and (data := self._proven_json(value, max_bytes, is_model)):
            if is_model and len(fields_set := value.__pydantic_fields_set__) != len(parts):
                data += _unset_line(self._plain_model, frozenset(fields_set))
            return tuple.__new__(Encoded, (data, (), None))  # quicker than its constructor

        try:
            return self._encode_surveyed(value, max_bytes, is_model)
        except RecursionError:
            raise too_deep(self._what) from None

    def _encode_surveyed(self, value: object, max_bytes: int, is_model: bool) -> Encoded:
        survey = Survey(self._what, max_bytes, self.shape.may_shrink)
        marks = survey.visit(value)
        if survey.drained:
            value = substituted(value, survey.drained)
        if self._is_plain and (data := self._proven_json(value, max_bytes, is_model)):
            return Encoded(_joined(data, marks))
        return self._in_best_form(value, marks or {}, survey, max_bytes)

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

    def _in_best_form(self, value: object, marks: Marks, survey: Survey, max_bytes: int) -> Encoded:
        changed: dict[bool, Encoded] = {}
        errors: dict[bool, Exception] = {}
        for form in self._forms(bool(marks), bool(survey.blobs)):
            try:
                encoded = self._in_form(form, value, marks, survey, max_bytes)
            except Exception as error:  # a validator may raise anything at keys that it never meets
                errors.setdefault(form.marks_bytes, error)
                continue
            if encoded.change is None:
                return encoded
            changed.setdefault(form.marks_bytes, encoded)
        # Where bytes were marked, it is not they that are at fault.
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
        self, form: _Form, value: object, marks: Marks, survey: Survey, max_bytes: int
    ) -> Encoded:
        by_alias = form.aliases == "stored"
        repair = Repair(by_alias=by_alias, omits_defaults=form.omits_defaults)

        def dump(source: object) -> Any:
            text = self._serializer.to_json(
                source, by_alias=by_alias, round_trip=True, warnings=False
            )
            if not form.marks_bytes:  # or else a token may be longer than its bytes
                self._check_size(text, max_bytes)
            repair.secrets.clear()
            return repair.of(from_json(text), source)

        sidecar: Sidecar = {}
        try:
            if form.marks_bytes:
                plain, sidecar, texts = dump_with_bytes(value, survey.blobs, dump)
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
        # The way to a secret may lead through a key that was a token.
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
    except ValueError:  # it is twice as deep as its value, which may be too deep for pydantic
        return text + SEPARATOR + compact_json(sidecar).encode()


def _is_too_deep(text: str) -> bool:
    return any(sign in text for sign in ("recursion limit", "depth exceeded", "Circular reference"))


@lru_cache(maxsize=1_024)
def _unset_line(model: type[BaseModel], fields_set: frozenset[str]) -> bytes:
    return _joined(b"", unset_marks(model, fields_set))


@lru_cache(maxsize=1_024)
def _only_unset(model: type[BaseModel], line: bytes) -> frozenset[str] | None:
    """The fields that a sidecar calls unset, if it says no more and none has been renamed."""
    sidecar = _read_sidecar(line)
    unset = frozenset(sidecar.get("unset", ()))
    return unset if len(sidecar) == 1 and unset <= model.model_fields.keys() else None


def _read_sidecar(line: bytes) -> Sidecar:
    with suppress(ValueError, RecursionError):
        if isinstance(sidecar := json.loads(line or "{}"), dict):
            return cast(Sidecar, sidecar)
    raise InvalidPayload("the stored value is damaged: its second line is no JSON object")


_short_sidecar = lru_cache(maxsize=256)(_read_sidecar)  # most values of one type share theirs
