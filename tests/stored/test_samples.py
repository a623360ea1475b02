"""A released sample stands for what users have stored, so it never changes."""

from hashlib import sha256

from tests.stored.samples import FOLDER


def test_no_released_sample_has_changed():
    lines = (FOLDER / "released.sha256").read_text().splitlines()
    released = {name: digest for digest, name in map(str.split, lines)}
    assert "format-1.sqlite.sql" in released
    assert {name: sha256((FOLDER / name).read_bytes()).hexdigest() for name in released} == released
