from pathlib import Path

import pytest
import sqlalchemy

from tests.support.projects import Project

_SOURCE = Path(__file__).with_name("till")


class Till(Project):
    """The application in till/, on one library and one database."""

    def set_up(self, library, database_url):
        settings = 'django = "till.db"' if library == "django" else ""
        self.write(
            {
                "pyproject.toml": (
                    f'[project]\nname = "till"\n[tool.forj]\n{settings}\n[tool.forj.queues.emails]'
                ),
                "till/__init__.py": "",
                "till/jobs.py": (_SOURCE / "jobs.py").read_text(),
                "till/db.py": (_SOURCE / f"with_{library}.py").read_text(),
                "journal": "",
            }
        )
        self.env |= {"DATABASE_URL": database_url, "DJANGO_SETTINGS_MODULE": None}
        self.generate().python("import till.db; till.db.migrate()")
        url = sqlalchemy.make_url(database_url)
        driver = "sqlite" if url.get_backend_name() == "sqlite" else "postgresql+psycopg"
        self._engine = sqlalchemy.create_engine(
            url.set(drivername=driver), poolclass=sqlalchemy.NullPool
        )
        return self

    def commit(self, steps, fault=None, then="", **options):
        """Give `on_commit` the steps, as source text, in one transaction of a new process."""
        source = (
            "from till.db import commit\n"
            "from till.wiring import SyncJobs\n"
            "jobs = SyncJobs()\n"
            "ring, mail, once = jobs.till_ring.step, jobs.till_mail.step, jobs.till_once.step\n"
            f"handles = commit({steps}, fault={fault!r})\n{then}"
        )
        return self.python(source, status=-9 if "killed" in (fault or "") else 0, **options)

    def sql(self, statement):
        with self._engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def rows(self):
        return self.sql("SELECT count(*) FROM forj_outbox")[0][0]

    def runs(self):
        return self.read("journal").splitlines()

    def burst(self):
        return self.app("worker", "--burst")


@pytest.fixture
def new_till(tmp_path):
    """Takes a library's name and a database's URL."""
    till = Till(tmp_path / "project", tmp_path)
    yield till.set_up
    till.close()


@pytest.fixture
def till(request, new_till, store_url, tmp_path, monkeypatch):
    """Its parameter is the library and the database's driver, as in "django:sqlite"."""
    monkeypatch.setenv("QUEUE_URL", store_url)
    library, driver = getattr(request, "param", "sqlalchemy:sqlite").split(":")
    if driver.startswith("sqlite"):
        return new_till(library, f"{driver}:///{tmp_path}/app.db")
    url = request.getfixturevalue("postgres_server").url
    return new_till(library, url.replace("postgresql", driver, 1))
