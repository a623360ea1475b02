"""forj's pytest plugin: the test harness as a fixture.

pytest loads this in every project that has forj installed. It lies outside the package `forj`, and
imports none of it until a test asks for a fixture, so that it costs other tests nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from forj.integrations.harness import Harness


@pytest.fixture
def forj_harness(
    open_forj_harness: Callable[..., Harness[Any, Any]],
    forj_app: str | None,
    forj_providers: Mapping[str, object],
) -> Harness[Any, Any]:
    """An open harness for the project's app: jobs go to a private store, and run in a drain."""
    return open_forj_harness(forj_app, **forj_providers)


@pytest.fixture
def forj_providers() -> Mapping[str, object]:
    """Override this to give `forj_harness` values in place of providers, by their names."""
    return {}


@pytest.fixture
def forj_app() -> str | None:
    """Override this to name the app of `forj_harness`. The default is the project's main one."""
    return None


@pytest.fixture
def open_forj_harness(request: pytest.FixtureRequest) -> Iterator[Callable[..., Harness[Any, Any]]]:
    """`open_forj_harness(app=None, /, **providers)` opens a harness until the test ends."""
    from pytest_forj.opener import Opener

    with Opener(request.node) as opener:
        yield opener.open
