import re

from tests.support.pages import PAGES, page_named
from tests.support.projects import REPOSITORY


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere_and_the_readme_to_every_page():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(
            r"\]\((?!https://)([^)#\s]*)#?([^)\s]*)\)", page.read_text()
        ):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(REPOSITORY)})" not in readme] == []


def test_every_source_file_that_the_contributors_pages_name_exists():
    files = [str(path) for folder in ("forj", "tests") for path in (REPOSITORY / folder).rglob("*")]
    text = "".join(page_named(name).read_text() for name in ("architecture.md", "CONTRIBUTING.md"))
    named = re.findall(r"`([\w/]+(?:\.py|\.lua|\.sql|/))`", text)
    ours = [name.rstrip("/") for name in named if "/" in name.rstrip("/")]
    assert len(ours) > 20
    assert [name for name in ours if not any(path.endswith(f"/{name}") for path in files)] == []
