"""The outbox table through Django's ORM. Import this only once the app is known to be installed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from django.db import DatabaseError, Error, connections, reset_queries, router, transaction
from django.db.models import Count, Min

from forj.client.outbox.outgoing import id_pages
from forj.client.outbox.table import PAGE_SIZE, TABLE_NAME, Backlog, Period, Row
from forj.integrations.django.models import OutboxRow

_usable: set[tuple[str, str]] = set()  # the alias and name of each database that has the table


class DjangoTable:
    """The table in one database, on the calling thread's connection."""

    def __init__(self, alias: str) -> None:
        self.name = f'the database "{alias}"'
        self._alias = alias
        self._is_migrated = False

    @property
    def _rows(self) -> Any:
        return OutboxRow.objects.using(self._alias)

    def insert(self, rows: Sequence[Row]) -> None:
        try:
            self._rows.bulk_create([OutboxRow(**row._asdict()) for row in rows], batch_size=10)
        except DatabaseError as error:
            if TABLE_NAME in str(error):
                error.add_note(
                    f"on_commit needs the table {TABLE_NAME} in {self.name}. Run `manage.py "
                    f'migrate --database={self._alias}`; a router must allow the app "forj" there.'
                )
            raise

    def backlogs(self) -> list[Backlog]:
        connection = connections[self._alias]
        reset_queries()  # under DEBUG, Django would log the sweeper's queries without end
        if not connection.get_autocommit():  # by the setting AUTOCOMMIT
            connection.set_autocommit(True)
        # A database that was never migrated has no rows, and `on_commit` fails there.
        self._is_migrated = self._is_migrated or _has_table(connection)
        if not self._is_migrated:
            return []
        groups = self._rows.values_list("app", "queue").annotate(Count("id"), Min("held_until"))
        return [Backlog(*group) for group in groups]

    def free_ids(self, app: str, queue: str, after: str, held: Period) -> list[str]:
        free = self._rows.filter(app=app, queue=queue, id__gt=after).exclude(held_until__range=held)
        return list(free.order_by("id").values_list("id", flat=True)[:PAGE_SIZE])

    def claim(self, ids: Sequence[str], held: Period, until: int) -> list[Row]:
        rows = self._rows.filter(id__in=ids)
        with transaction.atomic(self._alias):
            rows.exclude(held_until__range=held).update(held_until=until)
            claimed = rows.filter(held_until=until).order_by("id").values_list(*Row._fields)
            return [Row(*row) for row in claimed]

    def existing(self, ids: Sequence[str]) -> list[str]:
        pages = (self._rows.filter(id__in=page) for page in id_pages(ids))
        return [found for page in pages for found in page.values_list("id", flat=True)]

    def delete(self, ids: Sequence[str]) -> None:
        for page in id_pages(ids):
            self._rows.filter(id__in=page).only("id").delete()

    def release(self) -> None:
        if connections[self._alias].settings_dict["OPTIONS"].get("pool"):
            self.close()

    def close(self) -> None:
        with suppress(Error):
            connections[self._alias].close()


def _has_table(connection: Any) -> bool:
    introspection = connection.introspection
    return introspection.identifier_converter(TABLE_NAME) in introspection.table_names()


def is_usable(alias: str) -> bool:
    """Whether this database has the table, and workers sweep it."""
    connection = connections[alias]
    database = (alias, str(connection.settings_dict["NAME"]))
    if database not in _usable and _is_swept(alias) and _has_table(connection):
        _usable.add(database)
    return database in _usable


def swept_tables() -> Iterator[DjangoTable]:
    """The table in each database, but for replicas and those where a router forbids it."""
    return map(DjangoTable, filter(_is_swept, connections.settings))


def _is_swept(alias: str) -> bool:
    settings = connections.settings[alias]
    is_unused = settings["ENGINE"] == "django.db.backends.dummy"
    is_replica = bool(settings["TEST"]["MIRROR"])
    return not is_unused and not is_replica and router.allow_migrate_model(alias, OutboxRow)
