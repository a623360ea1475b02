"""Runs what a test wants the application to do as it is imported."""

import os


def as_the_test_asks() -> None:
    exec(os.environ.get("HERALD_ON_IMPORT", ""), {})
