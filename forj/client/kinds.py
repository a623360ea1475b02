"""A kind of job: its declaration, its codecs and its queue. Clients and workers both use it."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from forj.core.env import variables_in
from forj.core.errors import InvalidOption
from forj.core.manifest import JobSpec
from forj.core.quoting import quoted
from forj.core.records import LOST_JOB
from forj.core.text import suggest
from forj.queues.manager import Queue, QueueManager

if TYPE_CHECKING:
    from forj.core.serialization.codec import Codec, PayloadCodec


class JobTypes:
    """A job's codecs. Each is built on first use, so a producer never pays for a result's."""

    def __init__(
        self, name: str, payload: object, result: object, signals: Mapping[str, object] = {}
    ) -> None:
        self._name, self.payload_type, self._result = name, payload, result
        self._signals = signals
        self._signal_codecs: dict[str, Codec] = {}

    def signal(self, name: str) -> "Codec":
        """Raises `InvalidOption` unless the job declares this signal."""
        from forj.core.serialization.codec import Codec

        if name not in self._signals:
            hint = suggest(name, self._signals) if self._signals else "add it to its signals="
            raise InvalidOption(f'"{self._name}" has no signal {quoted(name)}; {hint}')
        if name not in self._signal_codecs:
            what = f'the signal "{name}" of "{self._name}"'
            self._signal_codecs[name] = Codec(self._signals[name], what)
        return self._signal_codecs[name]

    @cached_property
    def payload(self) -> "PayloadCodec":
        from forj.core.serialization.codec import PayloadCodec

        return PayloadCodec(self.payload_type, f'the payload of "{self._name}"')

    @cached_property
    def result(self) -> "Codec":
        from forj.core.serialization.codec import Codec

        return Codec(self._result, f'the result of "{self._name}"')


class JobKind:
    """`manager` is a function because the queues change while a test harness is open."""

    def __init__(self, spec: JobSpec, types: JobTypes, manager: Callable[[], QueueManager]) -> None:
        self.declared = spec
        self.types = types
        self.manager = manager
        self._fixed_spec = None if any(variables_in(spec)) else spec

    @property
    def spec(self) -> JobSpec:
        """The job's policy. If a `forj.Env` sets part of it, it comes from the settings."""
        return self._fixed_spec or self.manager().settings.app.job(self.declared.name)

    def is_named(self, name: str) -> bool:
        """Whether a stored job may be of this kind. One whose body is lost may be of any."""
        return name in (self.declared.name, *self.declared.aliases, LOST_JOB)

    def queue(self) -> Queue:
        return self.manager().queue(self.declared.queue)
