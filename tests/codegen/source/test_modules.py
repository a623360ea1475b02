"""A module is the same whether or not its plain functions' bodies were parsed."""

import argparse
import ast
import re
from pathlib import Path

import pytest

from forj.codegen.source.modules import Module

AWKWARD = b"""\
class A:
\tdef one(self):
\t\t"Words."; \\
\t\treturn 1
\tdef two(self): return 2
def three():
    (1 +
2)  # a comment
def four():
    ...
    return '''
'''"""


@pytest.mark.parametrize(
    "data", [AWKWARD, Path(argparse.__file__).read_bytes()], ids=["odd", "real"]
)
def test_skipping_plain_bodies_moves_nothing(data):
    def described(module):
        tree = ast.dump(module.tree, include_attributes=True)
        return re.sub(r"end_col_offset=\d+", "", tree), module.dropped

    whole = Module.read("a", "a.py", data)
    spans = [(span.start, span.stop) for span in whole.dropped]
    assert spans
    assert described(Module.read("a", "a.py", data, spans)) == described(whole)
