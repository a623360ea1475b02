"""Finds and parses the project's Python files. Nothing here follows an import."""
