"""The entry in `INSTALLED_APPS`."""

from importlib import import_module
from typing import TYPE_CHECKING

from django.apps import AppConfig
from django.conf import settings

if TYPE_CHECKING:
    from forj.client.outbox.table import Table


class ForjConfig(AppConfig):  # type: ignore[misc, unused-ignore]
    """Adds the outbox table."""

    name = "forj.integrations.django"
    label = "forj"
    verbose_name = "forj"

    def ready(self) -> None:
        # Django checks its task backends only if something has imported its tasks API.
        if has_task_backend():
            from forj.integrations.django.task_backend.libraries import preferred

            import_module(f"{preferred().name}.checks")

    def outbox_tables(self) -> "list[Table]":
        """What a worker sweeps: one for each database that may have the table."""
        from forj.integrations.django.table import swept_tables

        return list(swept_tables())


def has_task_backend() -> bool:
    """Whether the setting TASKS names forj's backend."""
    backends = getattr(settings, "TASKS", {}).values()
    return any(backend.get("BACKEND") == f"{ForjConfig.name}.TaskBackend" for backend in backends)
