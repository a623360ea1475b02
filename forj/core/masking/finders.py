"""Finds the secrets that each job's types have today.

A stored job records its own secrets, but a field may have become one since it was stored.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeAlias

from forj.core.manifest import App, JobSpec
from forj.core.masking.from_lock import locked_schema, secrets_by
from forj.core.masking.mask import Finder
from forj.core.text import shorten

if TYPE_CHECKING:
    from forj.core.serialization.codec import Codec

Role: TypeAlias = Literal["payload", "result"]


class Masks:
    """Makes each job's `Finder` when it is first asked for, by importing the job's type.

    If the import fails, it goes by `forj.lock`. With no lock, the whole value is masked.
    """

    def __init__(self, app: App, codec_of: Callable[[JobSpec, Role], "Codec"]) -> None:
        self.notice: str | None = None  # why something was hidden whole
        self._app = app
        self._codec_of = codec_of
        self._finders: dict[tuple[str, Role], Finder] = {}

    def finder(self, job_name: str, role: Role) -> Finder:
        if (job_name, role) not in self._finders:
            job = self._app.jobs_by_name.get(job_name)
            self._finders[job_name, role] = self._find(job, role) if job else None
        return self._finders[job_name, role]

    def _find(self, job: JobSpec, role: Role) -> Finder:
        try:
            shape = self._codec_of(job, role).shape
        except (Exception, SystemExit) as error:  # the application's own code may raise anything
            schema = locked_schema(self._app, job.name, role)
            if schema is not None:
                return partial(secrets_by, schema)
            self.notice = (
                f'the data of "{job.name}" is hidden, since no forj.lock says where its secrets '
                f"are and its types cannot be imported: {type(error).__name__}: "
                f"{shorten(str(error), 300)}"
            )
            return lambda _: [()]  # the empty path is the whole value
        return shape.secrets_in if shape.has_secrets else None
