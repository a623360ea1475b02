"""Whether every value that was stored under one schema can be read under another."""

import copy
import re
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import NamedTuple

from forj.codegen.literals import literal
from forj.codegen.lock.values import Schema, describe, is_same_kind, of_constant, tightened_rules
from forj.core.text import nearest

NONE_STORED = "no such job is stored"

_MOST_REPORTED = 20
_UNTAG = "take discriminator= off the union until the old jobs have drained"
_KEEP = "accept the old values too, or convert them in a validator and accept the change"


class Mismatch(NamedTuple):
    """A place where an old value may not fit the new schema."""

    path: str  # such as ".items[].price"
    problem: str
    fix: str = _KEEP
    # Set if the old value may load without one of its fields, which `queue:verify` would pass:
    # when the change may be accepted.
    when: str = ""

    def __str__(self) -> str:
        return f"{self.path} {self.problem}"


def mismatches(old: Schema, new: Schema, *, with_renames: bool = True) -> list[Mismatch]:
    """Empty if the change from `old` to `new` is safe."""
    if old == new:
        return []
    # Inside a recursive model, a pair that is still being compared is taken to fit. If it then
    # does not, whatever relied on it is compared again.
    old, new = dict(old), dict(new)
    comparison = _Comparison(old.pop("$defs", {}), new.pop("$defs", {}), with_renames)
    while True:
        known = len(comparison.failures)
        comparison.fitting.clear()
        found = comparison.compare(old, new)
        if found or len(comparison.failures) == known:
            return found


def with_former_names(new: Schema, olds: Iterable[Schema]) -> Schema:
    """`new`, with a note on each renamed field of the aliases that values were stored under."""
    new = copy.deepcopy(new)
    renamed = []
    for old in map(dict, olds):
        top = dict(new)
        comparison = _Comparison(old.pop("$defs", {}), top.pop("$defs", {}), with_renames=False)
        comparison.compare(old, top)
        renamed += comparison.renamed
    for field, names in renamed:
        field["formerly"] = sorted({*field.get("formerly", ()), *names})
    return new


class _Comparison:
    """Compares two JSON schemas, and remembers each pair of parts so as to compare it once."""

    def __init__(
        self, old_definitions: Schema, new_definitions: Schema, with_renames: bool
    ) -> None:
        self._with_renames = with_renames
        self.renamed: list[tuple[Schema, set[str]]] = []  # new fields, with their former names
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
            titles = [choice.get("title") for choice in candidates]
            title = member.get("title")
            namesake = trials[titles.index(title)] if title and title in titles else []
            if not all(trials):  # some candidate has no mismatch, but it may be another model
                yield from (each for each in namesake if each.when)
            # Report the details only if it is clear which candidate has replaced this member.
            elif namesake:
                yield from namesake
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
        added = []
        for name, field in fields.items():
            key = next((k for k in (*field.get("aliases", ()), name) if k in stored), None)
            is_required = name in new.get("required", ())
            if key is not None:
                unread.discard(key)
                yield from self.compare(stored[key], field, f".{name}")
                yield from self._compare_names(key, stored[key], name, field)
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
            else:
                added.append(name)

        for name in added if self._with_renames else ():
            if former := self._former_name(name, fields[name], {k: stored[k] for k in unread}):
                problem = f'is new and "{former}" is gone, so a rename would lose the stored value'
                fix = (
                    f"if it was renamed, write its type as {_aliased(name, former, stored, fields)}"
                    f'; or keep "{former}" beside it, and read both until the old jobs have drained'
                )
                yield Mismatch(
                    f".{name}", problem, fix, f"{NONE_STORED}, or if the two are unrelated"
                )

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

    def _compare_names(self, key: str, old: Schema, name: str, new: Schema) -> Iterator[Mismatch]:
        """Values from before a rename may still be stored."""
        former, aliases = {key, *old.get("formerly", ())} - {name}, set(new.get("aliases", ()))
        if former & aliases:
            self.renamed.append((new, former & aliases))
        for lost in sorted(former - aliases) if self._with_renames else ():
            problem = f'no longer reads "{lost}", the name that it was once stored under'
            fix = f'keep "{lost}" in its AliasChoices until the old jobs have drained'
            yield Mismatch(f".{name}", problem, fix, NONE_STORED)

    def _former_name(self, name: str, field: Schema, gone: Schema) -> str | None:
        """The likeliest field that a new one has replaced: it has a like name, or a like type."""
        kinds = _kinds(field, self._new_definitions)
        named = [key for key in sorted(gone) if _words(key) & _words(name) or nearest(name, [key])]
        typed = [key for key in sorted(gone) if kinds & _kinds(gone[key], self._old_definitions)]
        likely = [key for key in named if key in typed] or named or typed
        return nearest(name, likely) or next(iter(likely), None)


def _words(name: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[^\W_A-Z]+", name)}


def _kinds(schema: Schema, definitions: Schema) -> set[str]:
    """The kinds of value that it takes. Null is left out, since it says nothing of a field."""
    kinds = set()
    for choice in _alternatives(schema, definitions):
        if "type" not in choice:
            return {"array", "boolean", "number", "object", "string"}
        kinds.add(choice["type"])
        if choice["type"] == "integer" or choice.get("format") == "decimal":
            kinds.add("number")
    return kinds - {"null"}


def _new_field_fix(name: str, stored: Schema, fields: Schema) -> str:
    """Advice for a new required field, which may be an old one that was renamed."""
    read = {key for own, field in fields.items() for key in (own, *field.get("aliases", ()))}
    gone = [key for key in stored if key not in read]
    old = gone[0] if len(gone) == 1 else nearest(name, gone) or "old_name"
    rename = _aliased(name, old, stored, fields)
    default = "give it a default (in a TypedDict, make it NotRequired)"
    return f"{default}; or, if it was renamed, write its type as {rename}" if gone else default


def _aliased(name: str, old: str, stored: Schema, fields: Schema) -> str:
    """The aliases include the new name, or the class's constructor would refuse that."""
    # Jobs from before an earlier rename may still be stored.
    names = [name, *fields[name].get("aliases", ()), old, *stored.get(old, {}).get("aliases", ())]
    choices = ", ".join(map(literal, dict.fromkeys(names)))
    return f"Annotated[..., Field(validation_alias=AliasChoices({choices}))]"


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
