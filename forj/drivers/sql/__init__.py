"""The storage protocol on a SQL database, shared by SQLite and Postgres.

Each call opens a transaction (`open_queue`), loads rows as `Job`s, applies `transitions` to them,
and saves them through `controls`. Statements use `?` for parameters and `forj_` before table names.
Stored names are older than the code's: `forj_notes` is the key-value store, and `forj_chores` holds
maintenance tasks.
"""
