"""SQLite: a file that the processes of one host share, or a database in memory."""
