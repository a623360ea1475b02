"""Ordered jobs."""

from forj.core.controls.ordered import OrderedKey
from forj.drivers.sql.controls.lines import LineRule


class OrderedRule(LineRule[OrderedKey]):
    def halts(self, control: OrderedKey) -> bool:
        return control.halts
