import asyncio
import os
from pathlib import Path

import forj


@forj.provider
class Journal:
    """How handlers and a test talk across processes."""

    def __init__(self) -> None:
        self.folder = Path(os.environ["LAB_FOLDER"])

    def note(self, line: str) -> None:
        with (self.folder / "journal").open("a") as journal:
            journal.write(f"{line}\n")

    def is_open(self, gate: str) -> bool:
        return (self.folder / f"gate-{gate}").exists()

    async def wait_at(self, gate: str | None) -> None:
        while gate and not self.is_open(gate):
            await asyncio.sleep(0.005)
