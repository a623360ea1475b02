"""The outbox table."""

from django.db import models

from forj.client.outbox.table import ID_LENGTH, NAME_LENGTH, TABLE_NAME


class OutboxRow(models.Model):  # type: ignore[misc, unused-ignore]
    """Jobs that have been committed, and that their store may not have yet."""

    id = models.CharField(primary_key=True, max_length=ID_LENGTH)
    app = models.CharField(max_length=NAME_LENGTH)
    queue = models.CharField(max_length=NAME_LENGTH)
    held_until = models.BigIntegerField()
    body = models.TextField()

    class Meta:
        db_table = TABLE_NAME
        default_permissions = ()
