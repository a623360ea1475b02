"""Corrects the JSON that pydantic writes, which masks secrets and turns infinities into null."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from forj.core.records import MASK, JsonPath
from forj.core.serialization.members import SCALARS, SECRETS, members


class Repair:
    """Puts secrets and infinities back into a value's JSON form, and records where the secrets are.

    With `omits_defaults` it also takes out each unset field whose default is a constant.
    """

    def __init__(self, *, by_alias: bool, omits_defaults: bool) -> None:
        self.secrets: list[JsonPath] = []
        self._by_alias = by_alias
        self._omits_defaults = omits_defaults

    def of(self, plain: Any, original: Any, path: JsonPath = ()) -> Any:
        """Repair `plain`, the parsed JSON of `original`, by walking the two side by side."""
        if type(original) in SCALARS:
            return plain
        if isinstance(original, SECRETS):
            self.secrets.append(path)
            if plain not in (MASK, str(original)):  # the model has a serializer for it
                return plain
            return to_jsonable_python(original.get_secret_value(), by_alias=self._by_alias)
        if isinstance(original, float):
            return original if plain is None and not math.isfinite(original) else plain
        if isinstance(original, RootModel):
            return self.of(plain, original.root, path)
        if not isinstance(plain, dict | list):
            return plain

        parts = members(original) or {}
        if isinstance(original, set | frozenset):
            parts = dict(enumerate(original))
        elif isinstance(original, BaseModel) and isinstance(plain, dict):
            parts = self._fields(plain, original, dict(parts))
        keys = list(plain) if isinstance(plain, dict) else range(len(plain))
        if isinstance(original, Mapping) and len(keys) == len(parts):
            parts = dict(zip(keys, parts.values(), strict=True))  # its keys have become text
        for key in keys:
            if key in parts:
                plain[key] = self.of(plain[key], parts[key], (*path, key))
        return plain

    def _fields(self, plain: dict[str, Any], model: BaseModel, parts: dict[str, Any]) -> Any:
        """The model's members, by their keys in the JSON."""
        keys = {}
        for name, field in type(model).model_fields.items():
            alias = field.serialization_alias if self._by_alias else None
            keys[name] = alias or name
            is_constant = name not in model.model_fields_set and field.default_factory is None
            if self._omits_defaults and is_constant and parts[name] == field.default:
                plain.pop(keys[name], None)
        return {keys.get(name, name): part for name, part in parts.items()}
