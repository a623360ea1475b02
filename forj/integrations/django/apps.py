"""The entry in `INSTALLED_APPS`."""

from typing import TYPE_CHECKING

from django.apps import AppConfig

if TYPE_CHECKING:
    from forj.client.outbox.table import Table


class ForjConfig(AppConfig):  # type: ignore[misc, unused-ignore]
    """Adds the outbox table."""

    name = "forj.integrations.django"
    label = "forj"
    verbose_name = "forj"

    def outbox_tables(self) -> "list[Table]":
        """What a worker sweeps: one for each database that may have the table."""
        from forj.integrations.django.table import swept_tables

        return list(swept_tables())
