import os
import re

from tests.cli.quickstart import follow
from tests.support.projects import REPOSITORY, TOOLS, Project


def test_the_quickstart_and_then_the_hooks_work_as_written(tmp_path, request):
    (tmp_path / "shop").mkdir()
    project = Project(tmp_path / "shop", tmp_path)
    request.addfinalizer(project.close)
    project.env = {"PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"}
    follow("quickstart.md", project, without=("pip install",))

    hooks = (REPOSITORY / ".pre-commit-hooks.yaml").read_text()
    generate, check = re.findall(r"entry: (.*)\n  language: system\n  pass_filenames: false", hooks)
    project.edit("pyproject.toml", "workers = 6", "workers = 7")
    project.run(*check.split(), status=1)
    assert "wrote shop/wiring/manifest.py" in project.run(*generate.split()).stdout
    guide = (REPOSITORY / "docs/learning/authoring.md").read_text()
    assert re.findall("- id: .*", guide) == re.findall("- id: .*", hooks)
