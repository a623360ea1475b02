"""How hooks, handlers and a test talk across processes."""

import json
import os
from pathlib import Path


def note(source: str, **fields: object) -> None:
    with (Path(os.environ["LAB_FOLDER"]) / "journal").open("a") as journal:
        journal.write(json.dumps({"source": source, **fields}, default=repr) + "\n")


def is_open(gate: str) -> bool:
    return (Path(os.environ["LAB_FOLDER"]) / f"gate-{gate}").exists()
