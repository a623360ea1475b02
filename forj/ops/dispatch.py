"""Dispatching from JSON text, without a typed client."""

import json
from contextlib import suppress
from typing import Any

from forj.client.argument_jobs import has_arguments
from forj.client.dispatch import Dispatch, new_job
from forj.client.handles import SyncHandle
from forj.client.kinds import JobKind, JobTypes
from forj.client.options import resolve_options
from forj.core.errors import InvalidPayload
from forj.core.manifest import JobSpec
from forj.drivers.protocol.jobs import NewJob
from forj.ops.payload_files import PayloadFile
from forj.queues.manager import QueueManager

_BAD_LINES_SHOWN = 10
_NOTHING_DISPATCHED = (
    "nothing was dispatched; each line must be one JSON payload, or the file one array of them"
)


class JsonDispatcher:
    """Dispatches one kind of job, from payloads that a person wrote."""

    def __init__(self, manager: QueueManager, spec: JobSpec, types: JobTypes) -> None:
        self._kind = JobKind(spec, types, lambda: manager)
        self._options = resolve_options(spec, {})

    def one(self, payload: str | None) -> SyncHandle[Any]:
        try:
            if payload is None:
                job = new_job(self._kind, self._options, self._kind.types.payload.nothing())
            else:
                job = self._job(payload)
        except InvalidPayload:
            if payload is not None:
                raise
            name = self._kind.spec.name
            raise InvalidPayload(f'"{name}" needs a payload; give it with --payload JSON') from None
        return self._send([job])[0]

    def many(self, file: PayloadFile) -> list[SyncHandle[Any]]:
        """A job for each payload in the file; or none, if any is bad."""
        jobs, problems = [], []
        try:
            payloads = file.array_items() if self._is_array(file) else file.lines()
            for number, text in payloads:
                try:
                    jobs.append(self._job(text))
                except InvalidPayload as error:
                    reason = str(error).replace(" at line 1 column", " at column")
                    problems.append(f"{file.name}:{number}: {reason}")
                    if len(problems) == _BAD_LINES_SHOWN:
                        break
        except InvalidPayload as error:
            problems.append(str(error))
        if problems or not jobs:
            reasons = problems or [f"{file.name} holds no payloads"]
            raise InvalidPayload("\n  ".join([_NOTHING_DISPATCHED, *reasons]))
        return self._send(jobs)

    def _is_array(self, file: PayloadFile) -> bool:
        """Whether the file is one JSON array of payloads, and not JSON Lines.

        If payloads are lists themselves, a first line that is a valid payload means JSON Lines.
        """
        if not file.first_line.startswith("["):
            return False
        try:
            self._kind.types.payload.parse(file.first_line)
        except InvalidPayload:
            return not file.has_lines_of_arrays()
        return False

    def _job(self, payload: str) -> NewJob:
        self._check_names(payload)
        return new_job(self._kind, self._options, self._kind.types.payload.parse(payload))

    def _check_names(self, payload: str) -> None:
        """Parsing drops an unknown argument, as it must when a worker reads an older job."""
        from forj.core.serialization.arguments import as_payload  # which loads pydantic

        payload_type, given = self._kind.types.payload_type, None
        if not has_arguments(payload_type):
            return
        with suppress(ValueError, RecursionError):  # the codec says what is wrong with the JSON
            given = json.loads(payload)
        if isinstance(given, dict):
            as_payload(payload_type, given, self._kind.spec.name)

    def _send(self, jobs: list[NewJob]) -> list[SyncHandle[Any]]:
        dispatch = Dispatch(self._kind, jobs)
        return [SyncHandle(self._kind, dispatch.queue, *stored) for stored in dispatch.send()]
