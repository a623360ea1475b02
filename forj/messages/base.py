"""What `Messages` and `SyncMessages` share: their settings, and the checks of their arguments."""

import inspect
import re
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from forj.core.bounds import check_count, check_metadata, check_retries
from forj.core.durations import Duration, to_millis, to_seconds
from forj.core.errors import ConfigError, InvalidOption
from forj.core.manifest import WIRING_VERSION, App
from forj.core.quoting import quoted
from forj.core.text import decode_file
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.drivers.urls import parse_url
from forj.messages.broker import Address, Broker
from forj.messages.catalog import Catalog, check_name
from forj.messages.consumers import Consumer
from forj.messages.envelopes import codec_of
from forj.queues.manager import substitutes
from forj.queues.settings import Settings, load_settings
from forj.queues.store import Store, shared_store

AckMode = Literal["manual", "auto"]


class BaseMessages:
    """Finds the app's store, and keeps a broker for it and a consumer for each group read."""

    def __init__(
        self,
        url: str | None = None,
        app: str | None = None,
        allowed_queues: Collection[str] | None = None,
        max_queues: int = 50,
        max_retries: int = 3,
        visibility_timeout: Duration = 30,
    ) -> None:
        """Make a client. It does not connect until it is used.

        Args:
            url: The store. By default `QUEUE_URL`, as the project around the working directory has
                it; or, under the test harness, the harness's own store.
            app: The app that the queues belong to. By default that project's.
            allowed_queues: If given, using any other queue raises `forj.ConfigError`.
            max_queues: This client creates no queue once the app has this many.
            max_retries: For the queues that this client creates: how often a message is delivered
                again before it becomes a dead letter.
            visibility_timeout: How long this client has to acknowledge a message that it receives.

        Raises:
            ConfigError: No `app` was given, and no project names one.
        """
        if isinstance(allowed_queues, str):
            raise InvalidOption(
                f"allowed_queues must be a list, such as [{quoted(allowed_queues)}]"
            )
        self._lease = to_millis(to_seconds(visibility_timeout, "visibility_timeout"))
        if not self._lease:
            raise InvalidOption("visibility_timeout must be above 0")
        self._app = _find_app(app)
        self._url = None if url is None else parse_url(url, "url", self._app.root or Path.cwd())
        self._allowed = None if allowed_queues is None else frozenset(allowed_queues)
        self._max_queues = check_count(max_queues, "max_queues", 0, 10_000)
        self._max_retries = check_retries(max_retries)
        self._brokers: dict[Store, Broker] = {}
        self._consumers: dict[tuple[Broker, Address], Consumer] = {}

    def actions(self) -> list[dict[str, Any]]:
        """Each action's name, aliases, description and JSON schema, for a tool-calling program."""
        from forj.messages.actions import describe_actions

        return describe_actions()

    @cached_property
    def _settings(self) -> Settings:
        return load_settings(self._app)

    @property
    def _broker(self) -> Broker:
        store = self._store()
        if store not in self._brokers:
            catalog = Catalog(store.driver, self._app.name, self._allowed, self._max_queues)
            self._brokers.setdefault(store, Broker(store, catalog, self._max_retries))
        return self._brokers[store]

    def _store(self) -> Store:
        for manager in list(substitutes.values()):  # a test's harness
            if manager.settings.app.name == self._app.name and self._url is None:
                return manager.queue("default").store
        url = self._url or self._settings.url
        if url is None:
            raise ConfigError(
                "messages need a store: pass url=, or set QUEUE_URL, or run within a project"
            )
        return shared_store(url)

    def _address(self, queue: str, group: str | None) -> Address:
        self._broker.catalog.home(queue)  # checks the name, and that it is allowed
        return queue, None if group is None else check_name(group, "consumer group")

    def _consumer(self, queue: str, group: str | None) -> Consumer:
        key = (self._broker, self._address(queue, group))
        return self._consumers.setdefault(key, Consumer(*key, self._lease))

    def _release(self) -> None:
        while self._consumers:
            self._consumers.popitem()[1].leave()
        for store in list(self._brokers):
            store.driver.close()


def check_receive(count: int, timeout: Duration, ack_mode: str, into: Any) -> float:
    """Check the arguments of `receive`, and return its timeout in seconds."""
    _check_into(into)
    check_count(count, "count", 1, CHUNK_SIZE)
    if ack_mode not in ("manual", "auto"):
        raise InvalidOption(f'ack_mode must be "manual" or "auto", not {quoted(ack_mode)}')
    return to_seconds(timeout, "timeout")


def check_subscribe(
    callback: object, headers: Mapping[str, str] | None, max_in_flight: int, into: Any
) -> dict[str, str] | None:
    """Check the arguments of `subscribe`, and return a copy of its headers."""
    _check_into(into)
    if callback is not None and not callable(callback):
        raise InvalidOption(
            f"the callback must be a function of one message, not {quoted(callback)}"
        )
    if inspect.isgeneratorfunction(callback) or inspect.isasyncgenfunction(callback):
        raise InvalidOption("the callback must not yield, since calling it would run none of it")
    check_count(max_in_flight, "max_in_flight", 1, CHUNK_SIZE)
    return None if headers is None else check_metadata(headers, "headers")


def _check_into(into: Any) -> None:
    """Check it before any message is claimed, or the mistake would spend their retries."""
    try:
        if into is not None:
            codec_of(into)
    except Exception as error:
        raise InvalidOption(
            f"into must be a type that pydantic can validate, such as a model, not {quoted(into)}"
        ) from error


def _find_app(name: str | None) -> App:
    """An `App` with no jobs, that has the name and the settings of the surrounding project."""
    folders = (Path.cwd(), *Path.cwd().parents)
    root = next((folder for folder in folders if (folder / "pyproject.toml").is_file()), None)
    project: dict[str, Any] = {}
    if root:
        with suppress(OSError, ValueError):
            project = tomllib.loads(decode_file((root / "pyproject.toml").read_bytes()))
    ours = project.get("tool", {}).get("forj", {})
    if name is None:
        own_name = str(project.get("project", {}).get("name", ""))
        name = ours.get("app") or re.sub("[-_.]+", "_", own_name).lower()
        if not name:
            raise ConfigError(
                'messages belong to an app: pass app="shop", or run within a project whose '
                "pyproject.toml is valid and names it"
            )
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]{0,99}", name):
        raise InvalidOption(
            f'app must be lower-case letters, digits and "_", such as "shop", not {quoted(name)}'
        )
    prefix = f"{name.upper()}_" if name in ours.get("apps", {}) else ""
    return App(
        wiring_version=WIRING_VERSION,
        name=name,
        wiring="",
        root=root,
        variable_prefix=prefix,
        queues=(),
        jobs=(),
    )
