"""Reads an optimised plan for what each scan may leave unread.

What it does not understand, it ignores: that only makes a scan read more.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeAlias

from forj.query.scans import Label, Scan

# Each table is a view with this LIMIT. No filter passes below a limit, where pyarrow would apply
# it, with other rules for NULL than SQL's.
BARRIER = 2**62

# ("column", name), ("metadata", key), ("literal", value), (operator, *operands), or () for
# anything else.
Term: TypeAlias = tuple[Any, ...]

_TYPED_AS_TEXT = r'id: "\$(\d+)", field: [^}]*?type: Utf8'
# DataFusion infers no type for a function's argument.
_BESIDE_METADATA = (
    r"(?:array_has\(|starts_with\((?:array_any_value\()?)(?:map_extract|get_field)"
    r'\([\w.]*\bmetadata, (?:Utf8\("[^"]*"\)|\$\d+)\)\)?, \$(\d+)\)'
)

_NEWEST_FIRST = [(("column", "enqueue_time_ms"), False), (("column", "id"), True)]


@dataclass
class _Flow:
    """A scan's rows on their way up, while each is still one row of the table."""

    scan: Scan
    columns: dict[str, Term]


class Analysis:
    def __init__(self, plan: Any, tenant: str | None) -> None:
        self.scans: list[Scan] = []
        self._tenant = tenant
        self._sorted: Scan | None = None
        self._visit(plan)
        self.scans += self._overlooked(plan.display_indent())
        self.above_sort = self._above_needless_sort(plan)

    def scans_of(self, table: str, columns: tuple[str, ...]) -> list[Scan]:
        """DataFusion tells a table only which columns it wants, so such scans share their rows."""
        scans = [scan for scan in self.scans if scan.table == table]
        if len(scans) > 1:
            scans = [scan for scan in scans if scan.columns in (columns, ("*",))]
        return scans or [self.unfiltered(table, columns)]

    def unfiltered(self, table: str, columns: tuple[str, ...]) -> Scan:
        return Scan(table, columns, {} if self._tenant is None else {"tenant": {self._tenant}})

    def _visit(self, plan: Any) -> _Flow | None:
        flows = [self._visit(each) for each in plan.inputs()]
        flow, kind = flows[0] if len(flows) == 1 else None, _kind(plan)
        if kind == "TableScan":
            node = plan.to_variant()
            names = tuple(name for _, name in node.projection())
            self.scans.append(scan := self.unfiltered(node.table_name(), names))
            return _Flow(scan, {name: ("column", name) for name in names})
        if flow is None:
            return None
        if kind == "Filter":
            _learn(flow.scan, _term(plan.to_variant().predicate(), flow.columns))
        elif kind == "Projection":
            outputs = plan.to_variant().projections()
            flow.columns = {_name(each): _term(each, flow.columns) for each in outputs}
        elif kind == "Sort":
            keys = plan.to_variant().sort_exprs()
            order = [(_term(key.expr(), flow.columns), key.ascending()) for key in keys]
            self._sorted = flow.scan if order in (_NEWEST_FIRST, _NEWEST_FIRST[:1]) else None
            return None
        elif kind != "SubqueryAlias" and plan.display() != f"Limit: skip=0, fetch={BARRIER}":
            return None
        return flow

    def _overlooked(self, text: str) -> Iterator[Scan]:
        """The scans within expressions, which only the plan's text shows."""
        shown = Counter(
            (table, tuple(re.findall(r"\w+", columns)) if columns else ("*",))
            for table, columns in re.findall(r"TableScan: (\w+)(?: projection=(\[.*?\]))?", text)
        )
        for key in shown - Counter((scan.table, scan.columns) for scan in self.scans):
            yield self.unfiltered(*key)

    def _above_needless_sort(self, plan: Any) -> list[Any]:
        """The nodes from the root to a sort that the tenant's index has already done, if any."""
        scan, nodes = self._sorted, [plan]
        while _kind(nodes[-1]) in ("Projection", "Limit"):
            nodes += nodes[-1].inputs()
        if not scan or self.scans != [scan] or _kind(nodes[-1]) != "Sort":
            return []
        if _kind(_beneath_flow(nodes[-1].inputs()[0])) != "TableScan":
            return []
        if scan.path != "EnqueueTimeIndex" or len(scan.one_of["tenant"]) != 1:
            return []
        scan.is_newest_first, scan.wanted = True, nodes[-1].to_variant().get_fetch_val()
        return nodes


def text_parameters(plan: Any) -> set[int]:
    """The numbers of the placeholders that stand where text belongs, in an unoptimised plan."""
    if plan.display() in ("Explain", "Analyze"):
        (plan,) = plan.inputs()
    inferred = re.findall(_TYPED_AS_TEXT, repr(plan._raw_plan.to_variant()))
    return set(map(int, inferred + re.findall(_BESIDE_METADATA, plan.display_indent())))


def limit_of(node: Any) -> tuple[int, int | None] | None:
    """A limit's skip and fetch."""
    found = re.fullmatch(r"Limit: skip=(\d+), fetch=(\d+|None)", node.display())
    return found and (int(found[1]), int(found[2]) if found[2].isdigit() else None)


def _kind(plan: Any) -> str:
    return str(plan.display()).partition(":")[0]


def _beneath_flow(plan: Any) -> Any:
    while _kind(plan) != "Sort" and len(plan.inputs()) == 1:
        (plan,) = plan.inputs()
    return plan


def _name(expression: Any) -> str:
    is_column = expression.variant_name() == "Column"
    return str(expression.to_variant().name() if is_column else expression.schema_name())


def _term(expression: Any, columns: dict[str, Term]) -> Term:
    kind = expression.variant_name()
    if kind == "Column":
        return columns.get(_name(expression), ())
    if kind == "Alias":
        return _term(expression.to_variant().expr(), columns)
    if kind == "Literal":
        is_known = re.match(r"(Utf8|Utf8View|Int64)\((?!NULL)", expression.canonical_name())
        return ("literal", _python(expression.python_value())) if is_known else ()
    if kind in ("Like", "InList") and expression.to_variant().negated():
        return ()
    if kind in ("BinaryExpr", "ScalarFunction", "Like", "InList"):
        operands = (_term(each, columns) for each in expression.rex_call_operands())
        return _normal((expression.rex_call_operator().lower(), *operands))
    return ()


def _normal(term: Term) -> Term:
    """One form for the many ways to ask for a key's value in the metadata."""
    match term:
        case ("get_field", ("column", "metadata"), ("literal", str(key))):
            return "metadata", key
        case ("map_extract", ("column", "metadata"), ("literal", str(key))):
            return "list of", ("metadata", key)
        case ("array_any_value", ("list of", only)):
            return tuple(only)
        case ("array_element", ("list of", only), ("literal", 1)):
            return tuple(only)
        case ("array_has", ("list of", only), value):
            return "=", only, value
    return term


def _python(value: Any) -> object:
    return value.as_py() if hasattr(value, "as_py") else value


def _learn(scan: Scan, term: Term) -> None:
    for (kind, name), values in _choices(term).items():
        if kind == "column":
            scan.narrow(name, {value for value in values if "\0" not in value})
        else:
            _learn_label(scan, name, values, is_prefix=False)
    match term:
        case ("and", left, right):
            _learn(scan, left)
            _learn(scan, right)
        case (operator, ("column", "start_time_ms"), ("literal", int(time))):
            if operator in (">", ">=", "="):
                earliest = _clamped(time + (operator == ">"))
                scan.earliest = max(earliest, scan.earliest or 0)
            if operator in ("<", "<=", "="):
                latest = _clamped(time - (operator == "<"))
                scan.latest = latest if scan.latest is None else min(latest, scan.latest)
        case ("starts_with", ("metadata", key), ("literal", str(prefix))):
            _learn_label(scan, key, {prefix}, is_prefix=True)
        case ("like", ("metadata", key), ("literal", str(pattern))):
            pieces = re.findall(r"(?s)\\[%_\\]|.", pattern)
            fixed = takewhile(lambda piece: piece not in ("%", "_", "\\"), pieces)
            _learn_label(scan, key, {"".join(piece[-1] for piece in fixed)}, is_prefix=True)


def _clamped(time: int) -> int:
    return min(max(time, 0), 2**53)


def _learn_label(scan: Scan, key: str, values: set[str], *, is_prefix: bool) -> None:
    if not any("\0" in text for text in (key, *values)):
        scan.labels.append(Label(is_prefix, key, sorted(values)))


def _choices(term: Term) -> dict[Term, set[str]]:
    """By column or metadata key, the only texts that it can hold where the term is true."""
    match term:
        case ("=" | "in list", ("column" | "metadata", _) as subject, *items):
            if all(item[:1] == ("literal",) and isinstance(item[1], str) for item in items):
                return {tuple(subject): {item[1] for item in items}}
        case ("or", left, right):
            first, second = _choices(left), _choices(right)
            return {subject: first[subject] | second[subject] for subject in first.keys() & second}
        case ("and", left, right):
            return _choices(left) | _choices(right)
    return {}
