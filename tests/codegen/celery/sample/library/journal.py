"""What the tasks have done, in files that every process sees."""

import os
from pathlib import Path


def note(key: str) -> int:
    """Returns how often the key has now been noted."""
    with Path(os.environ["JOURNAL"], key).open("a") as file:
        file.write(".")
    return count(key)


def count(key: str) -> int:
    path = Path(os.environ["JOURNAL"], key)
    return len(path.read_text()) if path.exists() else 0
