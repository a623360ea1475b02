"""Paused tenants. No job has this control: a claim parks a paused tenant's jobs under its key."""

from typing import Self
from urllib.parse import quote

from forj.core.controls.base import Control


class TenantPause(Control):
    """`t/<tenant>=0`"""

    kind = "t"

    @classmethod
    def of(cls, tenant: str) -> Self:
        return cls(f"{cls.kind}/{quote(tenant, safe='')}", 0)

    @property
    def tenant(self) -> str:
        return self.parts[0]
