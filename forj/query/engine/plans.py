"""Filter pushdown: reads an optimised plan for the filters and the order of each table scan.

What it does not understand, it ignores: that only makes a scan read more.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeAlias

from forj.query.scans import Label, Scan

# Each table is wrapped in a view with this LIMIT, since DataFusion moves no filter below a limit.
# Otherwise it would hand filters to pyarrow, whose rules for NULL differ from SQL's.
BARRIER = 2**62

# ("column", name), ("metadata", key), ("literal", value), (operator, *operands), or () for
# anything else.
Term: TypeAlias = tuple[Any, ...]

_NEWEST_FIRST = [(("column", "enqueue_time_ms"), False), (("column", "id"), True)]


@dataclass
class _Flow:
    """A scan's rows as they pass up the plan, before any join or aggregate has combined them.

    `columns` says what each name at this level means in terms of the table's own columns.
    """

    scan: Scan
    columns: dict[str, Term]


class Analysis:
    """What one plan says of its scans.

    `above_sort` is the nodes from the root down to a sort that an index makes needless, if any.
    """

    def __init__(self, plan: Any, tenant: str | None) -> None:
        self.scans: list[Scan] = []
        self._tenant = tenant
        self._sorted: Scan | None = None
        self._visit(plan)
        self.scans += self._overlooked(plan.display_indent())
        self.above_sort = self._above_needless_sort(plan)

    def scans_of(self, table: str, columns: tuple[str, ...]) -> list[Scan]:
        """The scans that a read of these columns may be for.

        DataFusion tells a table only which columns it wants. Scans with the same columns cannot be
        told apart, so each of them is given the rows of all.
        """
        scans = [scan for scan in self.scans if scan.table == table]
        if len(scans) > 1:
            scans = [scan for scan in scans if scan.columns in (columns, ("*",))]
        return scans or [self.unfiltered(table, columns)]

    def unfiltered(self, table: str, columns: tuple[str, ...]) -> Scan:
        return Scan(table, columns, {} if self._tenant is None else {"tenant": {self._tenant}})

    def _visit(self, plan: Any) -> _Flow | None:
        flows = [self._visit(each) for each in plan.inputs()]
        flow = flows[0] if len(flows) == 1 else None
        kind = _kind(plan)
        if kind == "TableScan":
            node = plan.to_variant()
            names = tuple(name for _, name in node.projection())
            scan = self.unfiltered(node.table_name(), names)
            self.scans.append(scan)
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
        """The scans in subqueries inside expressions, which only the plan's text shows."""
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


def limit_of(node: Any) -> tuple[int, int] | None:
    """The skip and the fetch of a Limit node; None for any other node."""
    found = re.fullmatch(r"Limit: skip=(\d+), fetch=(\d+|None)", node.display())
    if not found:
        return None
    return int(found[1]), BARRIER if found[2] == "None" else int(found[2])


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
    """Translate one of DataFusion's expressions into a `Term`, which `match` can take apart."""
    kind = expression.variant_name()
    if kind == "Column":
        return columns.get(_name(expression), ())
    if kind == "Alias":
        return _term(expression.to_variant().expr(), columns)
    if kind == "Literal":
        is_known = re.match(r"(Utf8|Utf8View|Int64)\((?!NULL)", expression.canonical_name())
        return ("literal", expression.python_value().as_py()) if is_known else ()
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


def _learn(scan: Scan, term: Term) -> None:
    """Narrow a scan by a filter that is true of every row that it keeps."""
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
                earliest = _clamped(time + 1 if operator == ">" else time)
                scan.earliest = max(earliest, scan.earliest or 0)
            if operator in ("<", "<=", "="):
                latest = _clamped(time - 1 if operator == "<" else time)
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
