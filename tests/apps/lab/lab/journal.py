"""How handlers and a test talk across processes."""

import os
from pathlib import Path


def note(line: str) -> None:
    with (Path(os.environ["LAB_FOLDER"]) / "journal").open("a") as journal:
        journal.write(f"{line}\n")


def is_open(gate: str) -> bool:
    return (Path(os.environ["LAB_FOLDER"]) / f"gate-{gate}").exists()
