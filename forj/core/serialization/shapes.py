"""Walks parsed JSON beside its type's pydantic core schema, to find secrets, bytes and aliases.

Nothing is validated, since the JSON may have been stored for an older version of the type.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from pydantic import BaseModel

from forj.core.records import JsonPath
from forj.core.serialization.binary import PREFIX, to_bytes
from forj.core.serialization.members import SECRETS

Node: TypeAlias = Any  # a part of a core schema

# A type made only of these has no secrets, and `==` shows any change in its values.
_PLAIN_PARTS = {
    *("any", "none", "bool", "int", "float", "decimal", "str", "bytes", "uuid", "enum", "literal"),
    *("date", "time", "datetime", "timedelta", "list", "tuple", "set", "frozenset", "dict"),
    *("model", "model-fields", "model-field", "typed-dict", "typed-dict-field", "default"),
    *("nullable", "union", "tagged-union", "definitions", "definition-ref"),
}
_RECORDS = {"model-fields", "typed-dict", "dataclass-args", "arguments", "named-tuple"}
_JSON_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("model-fields", "typed-dict", "dataclass-args", "dict"), dict),
    **dict.fromkeys(("list", "tuple", "set", "frozenset"), list),
    "str": str,
    "int": int,
    "float": (int, float),
    "bool": bool,
}


class Shape:
    """What a type's core schema says about how its values must be stored and shown."""

    def __init__(self, schema: Node) -> None:
        nodes = list(_nodes(schema))
        self._root = schema
        self._definitions = {node["ref"]: node for node in nodes if "ref" in node}
        self._known_choices: dict[int, list[Node]] = {}
        self.is_plain = all(map(_is_plain, nodes))
        self.has_secrets = any(map(_is_secret, nodes))
        self.has_aliases = any("validation_alias" in n or "serialization_alias" in n for n in nodes)
        self.needs_aliases = self.has_aliases and any(map(_misreads_names, nodes))
        self.may_shrink = any(map(_may_shrink, nodes))

    def secrets_in(self, plain: Any) -> list[JsonPath]:
        return list(self._secrets(plain, [self._root], ()))

    def with_aliases(self, plain: Any, *, overwrite: bool) -> Any:
        """Move each field from its name to its alias, unless that is taken and must stay."""
        return self._aliased(plain, [self._root], overwrite)

    def bytes_in(self, plain: Any) -> list[JsonPath]:
        """Where a field of bytes has been given base64, in the form that forj shows."""
        return list(self._bytes(plain, [self._root], ()))

    def _secrets(self, plain: Any, nodes: list[Node], path: JsonPath) -> Iterator[JsonPath]:
        choices = self._choices(nodes)
        keys = self._choices([each["keys_schema"] for each in choices if "keys_schema" in each])
        if any(map(_is_secret, choices + keys)):
            yield path
            return
        # When in doubt, mask: a member of a union is ruled out only if its literal tag differs.
        choices = [each for each in choices if self._has_tags(plain, each)] or choices
        for key, item in _items(plain):
            inner = [node for each in choices for node in _members(each, key, by_alias=True)]
            if inner:
                yield from self._secrets(item, inner, (*path, key))

    def _bytes(self, plain: Any, nodes: list[Node], path: JsonPath) -> Iterator[JsonPath]:
        choices = self._choices(nodes, through_secrets=True)
        if isinstance(plain, str) and plain.startswith(PREFIX):
            kinds = {each["type"] for each in choices}
            if "bytes" in kinds and not kinds & {"str", "any"}:
                with suppress(ValueError):
                    to_bytes(plain)
                    yield path
        for key, item in _items(plain):
            inner = [node for each in choices for node in _members(each, key, by_alias=True)]
            if inner:
                yield from self._bytes(item, inner, (*path, key))

    def _aliased(self, plain: Any, nodes: list[Node], overwrite: bool) -> Any:
        if not isinstance(plain, dict | list):
            return plain
        choices = self._choices(nodes, through_secrets=True)
        if len(choices) > 1:
            choices = sorted(choices, key=lambda each: self._misfits(plain, each))
        if not choices:
            return plain
        node = choices[0]
        items = {k: self._aliased(v, _members(node, k), overwrite) for k, v in _items(plain)}
        if isinstance(plain, list):
            return list(items.values())
        moved = []
        for name, field in _fields(node).items():
            paths = alias_paths(field)
            is_taken = any(path[0] in plain for path in paths)
            if paths and name in items and (overwrite or not is_taken):
                moved.append((paths[0], items.pop(name)))
        for path, item in moved:
            items = _placed(items, path, item)
        return items

    def _misfits(self, plain: Any, node: Node) -> tuple[bool, bool, int, int]:
        """A sort key that puts first the member of a union that most likely wrote this JSON.

        In order: a wrong JSON type, a wrong tag, missing or extra keys, and mistyped members.
        """
        if not _is_of(plain, node):
            return True, True, 0, 0
        fields = _fields(node) if isinstance(plain, dict) else {}
        wrong = 0
        for key, item in _items(plain):
            inner = self._choices(_members(node, key))
            if item is not None and inner and not any(_is_of(item, each) for each in inner):
                wrong += 1
        strange = len(fields.keys() ^ plain.keys()) if fields else 0
        return False, not self._has_tags(plain, node), strange, wrong

    def _has_tags(self, plain: Any, node: Node) -> bool:
        """Whether the JSON agrees with each `Literal` field of a record."""
        if not isinstance(plain, dict):
            return True
        for name, field in _fields(node).items():
            match self._choices([field["schema"]]):
                case [{"type": "literal", "expected": tags}] if plain.get(name) is not None:
                    if plain[name] not in [getattr(tag, "value", tag) for tag in tags]:
                        return False
        return True

    def _choices(self, nodes: list[Node], *, through_secrets: bool = False) -> list[Node]:
        """What a value at these nodes may be, with unions, wrappers and references undone."""
        found: dict[int, Node] = {}
        for node in nodes:
            if id(node) not in self._known_choices:
                self._known_choices[id(node)] = list(self._unwrapped(node, set()))
            for choice in self._known_choices[id(node)]:
                if through_secrets and _is_secret(choice):
                    found |= {id(each): each for each in self._choices([choice["json_schema"]])}
                else:
                    found[id(choice)] = choice
        return list(found.values())

    def _unwrapped(self, node: Node, passed: set[int]) -> Iterator[Node]:
        if id(node) in passed:
            return
        passed.add(id(node))
        inner: list[Node]
        match node:
            case {"type": "json-or-python"}:
                inner = [] if _is_secret(node) else [node["json_schema"]]
            case {"type": "definition-ref"}:
                inner = [self._definitions[node["schema_ref"]]]
            case {"type": "union"}:
                inner = [each[0] if isinstance(each, tuple) else each for each in node["choices"]]
            case {"type": "tagged-union"}:
                inner = list(node["choices"].values())
            case {"steps": steps}:
                inner = steps
            case {"lax_schema": one} | {"schema": one} | {"type": "call", "arguments_schema": one}:
                inner = [one]
            case _:
                inner = []
        if not inner:
            yield node
        for each in inner:
            yield from self._unwrapped(each, passed)


def _nodes(schema: Any) -> Iterator[Node]:
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _nodes(part)
    elif isinstance(schema, dict):
        is_node = isinstance(schema.get("type"), str)  # or else a table of fields or choices
        if is_node:
            yield schema
        for key, part in schema.items():
            if not is_node or key not in ("default", "metadata", "config", "expected"):
                yield from _nodes(part)


def _is_plain(node: Node) -> bool:
    if node["type"] == "model" and node["cls"].__eq__ is not BaseModel.__eq__:
        return False
    return node["type"] in _PLAIN_PARTS


def _is_secret(node: Node) -> bool:
    """Whether a node builds a secret.

    The core schema has no flag for that, so this goes by the function that the node calls: the
    secret's class, or for `Secret[T]` a function defined in that class. `test_model_shapes.py`
    fails if pydantic builds them another way.
    """
    if node["type"] != "json-or-python" or node["json_schema"]["type"] != "function-after":
        return False
    build = node["json_schema"]["function"]["function"]
    if isinstance(build, type):
        return issubclass(build, SECRETS)
    return _is_pydantics(build) and build.__qualname__.startswith("Secret.")


def _is_pydantics(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith("pydantic.")


def _misreads_names(node: Node) -> bool:
    """Whether pydantic, though told to read fields by name, may miss one here or take another.

    It drops `by_name` inside a model's own `__init__`, and before 2.14 inside a wrap validator. And
    where one field's alias is another's name, the alias wins.
    """
    if node["type"] == "function-wrap" or node.get("custom_init"):
        return True
    fields = _fields(node)
    for name, field in fields.items():
        paths = alias_paths(field)
        if paths and paths[0][0] != name and paths[0][0] in fields:
            return True
    return False


def _may_shrink(node: Node) -> bool:
    """Whether less may be written than the value holds."""
    if node.get("serialization_exclude") or node.get("serialization_exclude_if"):
        return True
    serializer = node.get("serialization", {}).get("function")
    return serializer is not None and not _is_pydantics(serializer)


def _is_of(plain: Any, node: Node) -> bool:
    return isinstance(plain, _JSON_TYPES.get(node["type"], object))


def _items(plain: Any) -> list[tuple[Any, Any]]:
    if isinstance(plain, dict):
        return list(plain.items())
    return list(enumerate(plain)) if isinstance(plain, list) else []


def _fields(node: Node) -> dict[str, Node]:
    if node["type"] not in _RECORDS:
        return {}
    fields = node.get("fields", node.get("arguments_schema"))
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def _members(node: Node, key: Any, *, by_alias: bool = False) -> list[Node]:
    """The nodes that may read what is at this key or position."""
    fields = _fields(node)
    if isinstance(key, int):
        items = [field["schema"] for field in fields.values()] or node.get("items_schema", [])
        if isinstance(items, dict):
            return [items]
        return list(items if "variadic_item_index" in node else items[key : key + 1])
    found = [fields[key]["schema"]] if key in fields else []
    if by_alias:
        found += [field["schema"] for field in fields.values() if [key] in alias_paths(field)]
    return found or [node[part] for part in ("values_schema", "extras_schema") if part in node]


def alias_paths(field: Node) -> list[list[Any]]:
    """A field's aliases, each as a path. pydantic gives a key, a path, or a list of paths."""
    alias = field.get("validation_alias")
    if not isinstance(alias, list):
        return [] if alias is None else [[alias]]
    return alias if isinstance(alias[0], list) else [alias]


def _placed(holder: Any, path: list[Any], item: Any) -> Any:
    """Put an item at a path, creating the dicts and lists on the way."""
    if not path:
        return item
    step, *rest = path
    if isinstance(step, str):
        holder = holder if isinstance(holder, dict) else {}
        holder[step] = _placed(holder.get(step), rest, item)
    else:
        holder = holder if isinstance(holder, list) else []
        holder += [None] * (max(step + 1, -step) - len(holder))  # a position may be negative
        holder[step] = _placed(holder[step], rest, item)
    return holder
