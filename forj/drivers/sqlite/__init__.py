"""The SQLite store: the shared SQL, on a file that one host shares or in memory."""
