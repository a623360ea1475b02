"""The `forj.lock` of each release still opens, and still guards its jobs."""

import pytest

from forj.codegen.source.lock_file import LOCK_FORMAT
from tests.stored.lock_sources import SOURCES
from tests.stored.samples import FOLDER
from tests.support.projects import SHOP


@pytest.mark.parametrize("version", range(1, LOCK_FORMAT + 1))
def test_every_formats_lock_is_up_to_date_and_refuses_a_break(project, version):
    sample = (FOLDER / f"format-{version}.lock.json").read_bytes()
    project.write(SHOP | {"shop/jobs.py": SOURCES[version], "forj.lock": sample}).generate()
    assert project.forj("lock").stdout == "forj.lock is up to date.\n"

    project.edit("shop/jobs.py", "card: SecretStr", "card: int")
    assert "payload.card has changed" in project.generate().forj("lock", status=1).stderr
    assert project.read("forj.lock") == sample.decode()
