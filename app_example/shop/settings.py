"""Where the shop keeps its files, and where it listens."""

import os
from dataclasses import dataclass
from pathlib import Path

import forj


@dataclass(frozen=True)
class Settings:
    data_folder: Path
    port: int = 8000

    @property
    def database(self) -> Path:
        return self.data_folder / "shop.db"

    @property
    def outbox(self) -> Path:
        return self.data_folder / "outbox"

    @property
    def reports(self) -> Path:
        return self.data_folder / "reports"


@forj.provider
def settings() -> Settings:
    default = Path(__file__).resolve().parents[1] / "var"
    return Settings(
        data_folder=Path(os.environ.get("SHOP_DATA", default)),
        port=int(os.environ.get("SHOP_PORT", Settings.port)),
    )
