"""`till.db`, and the project's settings too."""

import os
import signal
from contextlib import suppress
from urllib.parse import urlsplit

_url = urlsplit(os.environ["DATABASE_URL"])
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": _url.path[1:]}}
if _url.scheme == "postgresql":
    _place = {"HOST": _url.hostname, "PORT": _url.port, "USER": _url.username}
    DATABASES["default"] |= {"ENGINE": "django.db.backends.postgresql", **_place}
INSTALLED_APPS = ["forj.integrations.django"]


def _set_up():
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "till.db"
    django.setup()


def migrate():
    from django.core.management import call_command

    _set_up()
    call_command("migrate")


def commit(*steps, fault=None):
    from django.db import connection, transaction

    from forj.integrations.django import on_commit

    def earlier_hook():
        if fault == "killed before the send":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "earlier hook raises":
            raise KeyError

    def before_each_statement(execute, sql, *rest):
        if fault == "killed before the delete" and sql.startswith("DELETE"):
            os.kill(os.getpid(), signal.SIGKILL)
        return execute(sql, *rest)

    _set_up()
    handles = []
    watched = connection.execute_wrapper(before_each_statement)
    with suppress(KeyError), watched, transaction.atomic():
        transaction.on_commit(earlier_hook)
        handles += map(on_commit, steps)
        print(*(handle.id for handle in handles), flush=True)
        if fault == "rollback":
            raise KeyError
    return handles
