"""docs/reference/diagnostics.md lists exactly the codes that forj can report."""

import ast
import re

from tests.support.projects import REPOSITORY

CODE = re.compile("[a-z]+(-[a-z]+)+")


def codes_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in (
                "Diagnostic",
                "_Refused",
                "_error",
            ):
                values = [*node.args, *(keyword.value for keyword in node.keywords)]
            case ast.arguments() if "code" in (argument.arg for argument in node.args):
                values = node.defaults
            case _:
                continue
        texts = (str(value.value) for value in values if isinstance(value, ast.Constant))
        yield from filter(CODE.fullmatch, texts)


def test_the_page_and_the_source_agree():
    trees = (ast.parse(path.read_bytes()) for path in (REPOSITORY / "forj").rglob("*.py"))
    page = (REPOSITORY / "docs/reference/diagnostics.md").read_text()
    listed = re.findall(r"^\| `([a-z-]+)` \|", page, flags=re.M)
    assert sorted(listed) == sorted({code for tree in trees for code in codes_in(tree)})
