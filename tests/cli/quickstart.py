"""Follows a tutorial in docs/ as a user would."""

import re

from tests.support.projects import REPOSITORY


def follow(page_name, project, without=()):
    """Write each Python block to its file, and run each command but those that start `without`."""
    page = (REPOSITORY / "docs/learning" / page_name).read_text()
    _install, *blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    output = ""
    for language, text in blocks:
        if language == "python":
            project.write({text.split()[1]: text})
        elif text == "forj dev\n":
            dev = project.spawn(*text.split()).wait_for("Waiting for jobs")
        else:
            lines = [line for line in text.splitlines() if not line.startswith(without)]
            done = project.run("sh", "-ec", "\n".join(lines))
            output += done.stdout + done.stderr
    assert dev.stop() == 0
    assert "Hello, Ada!" in output
    assert "sent to new@example.com" in output
