"""The SQL that creates and migrates the tables. It needs no connection, and no psycopg."""

import re
from pathlib import Path

from forj.drivers.formats import FORMAT_VERSION, OLDEST_COMPATIBLE

_FOLDER = Path(__file__).parent


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def in_schema(sql: str, schema: str) -> str:
    """Our SQL is written for the default schema."""
    return sql if schema == "forj" else re.sub(r"\bforj\.(?=\w)", f"{quote(schema)}.", sql)


def migration(schema: str, *, only_creates: bool = False) -> str:
    """It runs the migrations that the schema lacks, and then replaces every function."""
    steps = "".join(
        f"IF stored < {n} THEN\n{_read(f'format-{n}.sql')}END IF;\n"
        for n in range(1, FORMAT_VERSION + 1)
    )
    script = _read("migration.sql").format(
        name=schema,
        quoted=quote(schema),
        version=FORMAT_VERSION,
        oldest=OLDEST_COMPATIBLE,
        newest_changed=0 if only_creates else FORMAT_VERSION,
        steps=steps,
        functions=_functions(),
    )
    return in_schema(script, schema)


def function_bodies(schema: str) -> dict[str, str]:
    """By name, as Postgres keeps them."""
    pattern = r"(?s)CREATE OR REPLACE FUNCTION forj\.(\w+)\(.*?\$\$(.*?)\$\$"
    found = re.findall(pattern, _functions())
    return {name: in_schema(body, schema) for name, body in found}


def grants(schema: str, role: str) -> str:
    """What a role needs to dispatch and to work, where another role owns the tables."""
    return "".join(
        f"GRANT {privileges} SCHEMA {quote(schema)} TO {quote(role)};\n"
        for privileges in (
            "USAGE ON",
            "SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN",
            "USAGE ON ALL SEQUENCES IN",
            "EXECUTE ON ALL FUNCTIONS IN",
        )
    )


def _functions() -> str:
    names = ("functions", "unique", "debounce", "push", "turns", "fast_path")
    return "\n".join(_read(f"{name}.sql") for name in names)


def _read(file: str) -> str:
    return (_FOLDER / file).read_text(encoding="utf-8")
