"""Finds the parameters that a query compares with text, so that a number can be bound as text.

DataFusion infers each placeholder's type, but its Python API has no call that lists them. So they
are read from the two ways in which a plan prints itself. If either changes,
`test_a_number_that_stands_for_text_is_text` fails; a user would be told to pass the value as text.
"""

import re

from datafusion import LogicalPlan

_INFERRED_AS_TEXT = r'id: "\$(\d+)", field: [^}]*?type: Utf8'
# DataFusion infers no type for a function's argument, so the functions on metadata are listed.
_BESIDE_METADATA = (
    r"(?:array_has\(|starts_with\((?:array_any_value\()?)(?:map_extract|get_field)"
    r'\([\w.]*\bmetadata, (?:Utf8\("[^"]*"\)|\$\d+)\)\)?, \$(\d+)\)'
)


def text_parameters(plan: LogicalPlan) -> set[int]:
    """The numbers of those placeholders, in a plan that has not been optimised."""
    inferred = re.findall(_INFERRED_AS_TEXT, repr(plan))
    return set(map(int, inferred + re.findall(_BESIDE_METADATA, plan.display_indent())))
