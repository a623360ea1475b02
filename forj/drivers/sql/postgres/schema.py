"""The SQL that creates and migrates the tables. It needs no connection, and no psycopg."""

import re
from pathlib import Path

from forj.drivers.protocol import FORMAT_VERSION

_FOLDER = Path(__file__).parent

_SCRIPT = """\
-- Brings the schema {name} to forj's format {version}. It is safe to run again, and beside itself.
DO $migration$
DECLARE
    stored integer := 0;
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('forj.schema', 0));
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN
    CREATE SCHEMA {quoted};
END IF;
IF EXISTS (SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'format') THEN
    stored := (SELECT version FROM forj.format);
END IF;
IF stored >= {version} THEN
    RETURN;
END IF;

{steps}
{functions}
END $migration$;
"""


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def in_schema(sql: str, schema: str) -> str:
    """Our SQL is written for the default schema."""
    return sql if schema == "forj" else re.sub(r"\bforj\.(?=\w)", f"{quote(schema)}.", sql)


def migration(schema: str) -> str:
    steps = "".join(
        f"IF stored < {n} THEN\n{(_FOLDER / f'format-{n}.sql').read_text()}END IF;\n"
        for n in range(1, FORMAT_VERSION + 1)
    )
    functions = (_FOLDER / "functions.sql").read_text()
    script = _SCRIPT.format(
        name=schema, quoted=quote(schema), version=FORMAT_VERSION, steps=steps, functions=functions
    )
    return in_schema(script, schema)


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
