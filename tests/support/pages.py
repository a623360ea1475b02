"""The code blocks of the README and the docs."""

from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.projects import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md"]
PAGES += sorted((REPOSITORY / "docs").rglob("*.md"))


class Block(NamedTuple):
    language: str
    text: str
    line: int  # of its opening fence, from 1


def blocks_of(page):
    """Wherever Markdown allows one, and indented ones too, which have no language."""
    return [
        Block(token.info.strip(), token.content, token.map[0] + 1)
        for token in MarkdownIt().parse(page.read_text())
        if token.type in ("fence", "code_block")
    ]


def page_named(name):
    (page,) = (page for page in PAGES if page.name == name)
    return page


def python_of(name):
    return [block.text for block in blocks_of(page_named(name)) if block.language == "python"]
