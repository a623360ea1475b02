"""Postgres: a dialect of the SQL driver, with shortcuts for the calls that most jobs need."""
