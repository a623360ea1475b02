"""Finds the keys of a JSON value that parsing has dropped, since its type does not know them."""

import dataclasses
from collections.abc import Iterator


def dropped_keys(
    written: object, value: object, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """The path of each key that is not in the value, and the keys that its type takes there."""
    if getattr(value, "__pydantic_root_model__", False):
        yield from dropped_keys(written, vars(value)["root"], path)
    elif isinstance(written, list) and isinstance(value, list | tuple):
        for index, pair in enumerate(zip(written, value, strict=False)):
            yield from dropped_keys(*pair, (*path, str(index)))
    elif isinstance(written, dict) and isinstance(value, dict) and len(written) <= len(value):
        # No key was dropped, though some may have been converted, as to numbers.
        for key in filter(value.__contains__, written):
            yield from dropped_keys(written[key], value[key], (*path, key))
    elif isinstance(written, dict) and (members := _members(value)) is not None:
        for key, item in written.items():
            if key in members:
                yield from dropped_keys(item, members[key], (*path, key))
            else:
                yield (*path, key), list(members)


def _members(value: object) -> dict[str, object] | None:
    """A record's values, by each name and alias. None if it may have read other keys too."""
    if isinstance(value, dict):
        return {str(key): item for key, item in value.items()}
    kind = type(value)
    decorators = getattr(kind, "__pydantic_decorators__", None)
    validators = decorators.model_validators.values() if decorators else ()
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    is_reshaped = any(each.info.mode != "after" for each in validators)
    if is_reshaped or "extra" in config or getattr(kind, "__pydantic_custom_init__", False):
        return None
    if fields := getattr(kind, "__pydantic_fields__", None):
        return {
            key: getattr(value, name, None)
            for name, field in fields.items()
            for key in (name, *_keys_of(field.validation_alias))
        }
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return None


def _keys_of(alias: object) -> list[str]:
    """The keys at which an alias of pydantic's begins: a text, a path, or a choice of those."""
    if isinstance(alias, str):
        return [alias]
    choices = [key for each in getattr(alias, "choices", ()) for key in _keys_of(each)]
    return choices or getattr(alias, "path", [])[:1]
