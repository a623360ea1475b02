"""The base classes of jobs with plain arguments.

The generated client has a subclass for each such job. Its `dispatch`, `step` and `dispatch_many`
have the handler's signature, and pass the arguments on as a dict.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from forj.client.base_jobs import AsyncBaseJob, BaseJob, P_contra, R_co, SyncBaseJob
from forj.client.dispatch import Dispatch
from forj.client.options import BulkOptions
from forj.client.steps import Step

F_contra = TypeVar("F_contra", contravariant=True)


def has_arguments(payload_type: object) -> bool:
    """Whether it stands for plain arguments. Only their typed dict has `defaults`."""
    is_dict = isinstance(payload_type, type) and issubclass(payload_type, dict)
    return is_dict and hasattr(payload_type, "defaults")


class TakesFields(BaseJob[Any, R_co], Generic[F_contra, R_co]):
    """A job that can follow one whose result has the fields that `F_contra` lists."""

    def _step(self, payload: object, options: BulkOptions) -> Step[R_co]:
        return super()._step(next(self._payloads([payload])), options)

    def _one(self, payload: object, options: BulkOptions) -> Dispatch:
        return super()._one(next(self._payloads([payload])), options)

    def _many(self, payloads: Iterable[object], options: BulkOptions) -> Dispatch:
        return super()._many(self._payloads(payloads), options)

    def _payloads(self, calls: Iterable[object]) -> Iterator[object]:
        from forj.core.serialization.arguments import as_payload  # which loads pydantic

        for given in calls:
            yield as_payload(self._kind.types.payload_type, given, self.name)


class ArgumentsJob(
    AsyncBaseJob[P_contra, R_co], TakesFields[F_contra, R_co], Generic[P_contra, F_contra, R_co]
):
    """One of the app's jobs with plain arguments, for async code."""


class SyncArgumentsJob(
    SyncBaseJob[P_contra, R_co], TakesFields[F_contra, R_co], Generic[P_contra, F_contra, R_co]
):
    """One of the app's jobs with plain arguments, for blocking code."""
