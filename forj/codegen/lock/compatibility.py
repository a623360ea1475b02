"""Whether every value that was stored under one schema can be read under another."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import NamedTuple

from forj.codegen.literals import literal
from forj.codegen.lock.values import Schema, describe, is_same_kind, of_constant, tightened_rules
from forj.core.text import nearest

_MOST_REPORTED = 20
_UNTAG = "take discriminator= off the union until the old jobs have drained"
_KEEP = "accept the old values too, or convert them in a validator and accept the change"


class Mismatch(NamedTuple):
    """A place where an old value may not fit the new schema."""

    path: str  # such as ".items[].price"
    problem: str
    fix: str = _KEEP


def mismatches(old: Schema, new: Schema) -> list[Mismatch]:
    """Empty if the change from `old` to `new` is safe."""
    if old == new:
        return []
    # Inside a recursive model, a pair that is still being compared is taken to fit. If it then
    # does not, whatever relied on it is compared again.
    old, new = dict(old), dict(new)
    comparison = _Comparison(old.pop("$defs", {}), new.pop("$defs", {}))
    while True:
        known = len(comparison.failures)
        comparison.fitting.clear()
        found = comparison.compare(old, new)
        if found or len(comparison.failures) == known:
            return found


class _Comparison:
    """Compares two JSON schemas, and remembers each pair of parts so as to compare it once."""

    def __init__(self, old_definitions: Schema, new_definitions: Schema) -> None:
        self.fitting: set[tuple[str, str]] = set()
        self.failures: dict[tuple[str, str], list[Mismatch]] = {}
        self._old_definitions, self._new_definitions = old_definitions, new_definitions

    def compare(self, old: Schema, new: Schema, path: str = "") -> list[Mismatch]:
        pair = (repr(old), repr(new))
        if pair not in self.failures and pair not in self.fitting:
            self.fitting.add(pair)
            if found := list(islice(self._compare(old, new), _MOST_REPORTED)):
                self.failures[pair] = list(dict.fromkeys(found))
        return [each._replace(path=path + each.path) for each in self.failures.get(pair, ())]

    def _compare(self, old: Schema, new: Schema) -> Iterator[Mismatch]:
        before = list(_alternatives(old, self._old_definitions))
        after = list(_alternatives(new, self._new_definitions))
        if any("type" not in choice for choice in after):  # the new schema takes anything
            return
        for member in before:
            candidates = [choice for choice in after if is_same_kind(member, choice)]
            trials = [list(self._compare_members(member, choice)) for choice in candidates]
            if not all(trials):  # some candidate has no mismatch
                continue
            # Report the details only if it is clear which candidate has replaced this member.
            titles = [choice.get("title") for choice in candidates]
            if member.get("title") and member["title"] in titles:
                yield from trials[titles.index(member["title"])]
            elif len(trials) == 1 and sum(is_same_kind(m, candidates[0]) for m in before) == 1:
                yield from trials[0]
            elif len(before) > 1 and not all(m.get("type") == "boolean" for m in before):
                yield Mismatch("", f"no longer accepts {describe(member)}")
            else:
                was = "boolean" if len(before) > 1 else describe(member)
                yield Mismatch("", f"has changed from {was} to {_summary(after)}")

    def _compare_members(self, old: Schema, new: Schema) -> Iterator[Mismatch]:
        for rule in tightened_rules(old, new):
            yield Mismatch("", f"has the narrower constraint {rule}")
        if new["type"] == "array":
            yield from self._compare_arrays(old, new)
        elif new["type"] == "object":
            yield from self._compare_objects(old, new)
        elif "contentSchema" in new:
            yield from self.compare(old.get("contentSchema", {}), new["contentSchema"])

    def _compare_arrays(self, old: Schema, new: Schema) -> Iterator[Mismatch]:
        old_rest, new_rest = old.get("items", {}), new.get("items", {})
        places = list(zip_longest(old.get("prefixItems", ()), new.get("prefixItems", ())))
        longest = old.get("maxItems")
        for index, (before, after) in enumerate(places[:longest]):
            yield from self.compare(
                old_rest if before is None else before,
                new_rest if after is None else after,
                f"[{index}]",
            )
        if longest is None or longest > len(places):
            yield from self.compare(old_rest, new_rest, "[]")

    def _compare_objects(self, old: Schema, new: Schema) -> Iterator[Mismatch]:
        stored, fields = old.get("properties", {}), new.get("properties", {})
        # A model that ignores extras stores none.
        old_extras = old.get("additionalProperties", False)
        new_extras = new.get("additionalProperties")
        unread = set(stored)
        for name, field in fields.items():
            key = next((k for k in (*field.get("aliases", ()), name) if k in stored), None)
            is_required = name in new.get("required", ())
            if key is not None:
                unread.discard(key)
                yield from self.compare(stored[key], field, f".{name}")
                if is_required and key not in old.get("required", ()):
                    yield Mismatch(f".{name}", "is now required", "keep its default")
            elif is_required or name == new.get("discriminator"):
                fixes = [_new_field_fix(name, stored, fields)] if is_required else []
                # pydantic needs a union's tag in the input, even if it has a default or an alias.
                if name == new.get("discriminator"):
                    fixes.insert(0, _UNTAG)
                yield Mismatch(f".{name}", "is a new required field", ", and ".join(fixes))
            elif "keys" in old:
                yield from self.compare(old_extras, field, f".{name}")

        if new_extras is False:
            fix = 'keep the field, or stop setting extra="forbid"'
            for name in sorted(unread):
                yield Mismatch(f".{name}", "is gone from a model that forbids extras", fix)
            if old_extras is not False:
                fix = 'stop setting extra="forbid"'
                yield Mismatch("", "now forbids the extra keys that it used to store", fix)
        elif isinstance(new_extras, dict):
            for name in sorted(unread):
                yield from self.compare(stored[name], new_extras, f".{name}")
            if old_extras is not False:
                yield from self.compare({} if old_extras is True else old_extras, new_extras, "[]")
        # Every key is text in JSON, so plain text reads any.
        if new.get("keys", {}) not in ({}, {"type": "string"}):
            names = {"enum": sorted(stored)} if old_extras is False else {"type": "string"}
            yield from self.compare(old.get("keys", names), new["keys"], " (its keys)")


def _new_field_fix(name: str, stored: Schema, fields: Schema) -> str:
    """Advice for a new required field, which may be an old one that was renamed.

    The aliases that it suggests include the new name, or the class's constructor would refuse that.
    """
    read = {key for own, field in fields.items() for key in (own, *field.get("aliases", ()))}
    gone = [key for key in stored if key not in read]
    old = gone[0] if len(gone) == 1 else nearest(name, gone) or "old_name"
    # Jobs from before an earlier rename may still be stored.
    names = [name, *fields[name].get("aliases", ()), old, *stored.get(old, {}).get("aliases", ())]
    choices = ", ".join(map(literal, dict.fromkeys(names)))
    rename = f"Annotated[..., Field(validation_alias=AliasChoices({choices}))]"
    default = "give it a default (in a TypedDict, make it NotRequired)"
    return f"{default}; or, if it was renamed, write its type as {rename}" if gone else default


def _alternatives(
    schema: Schema, definitions: Schema, seen: frozenset[str] = frozenset()
) -> Iterator[Schema]:
    """A schema as a flat list of choices, with no reference, union or enumeration at the top."""
    rest = {k: v for k, v in schema.items() if k not in ("$ref", "anyOf", "oneOf", "enum", "const")}
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if name not in seen:
            yield from _alternatives(definitions[name] | rest, definitions, seen | {name})
    elif choices := schema.get("anyOf") or schema.get("oneOf"):
        for choice in choices:
            yield from _alternatives(choice | rest, definitions, seen)
    elif "const" in schema or "enum" in schema:
        yield from map(of_constant, schema.get("enum", [schema.get("const")]))
    elif schema.get("type") in ("boolean", "null"):
        yield from map(of_constant, [True, False] if schema["type"] == "boolean" else [None])
    else:
        yield schema


def _summary(choices: list[Schema]) -> str:
    names = " | ".join(map(describe, choices[:6])) + (" | ..." if len(choices) > 6 else "")
    return names.replace("true | false", "boolean")
