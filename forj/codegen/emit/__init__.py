"""Turns validated declarations into the wiring package and `bin/app`, and writes them."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
# The templates are inside the package in a wheel, and beside it in the repository.
TEMPLATES = (_PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent) / "templates"
