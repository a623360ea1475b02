"""The `job:dispatch` command."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from forj.cli.commands.options import JobName
from forj.cli.invocation import AppContext
from forj.cli.output import show, tell
from forj.core.errors import ConfigError, InvalidOption, InvalidPayload, QueueUnavailable
from forj.core.text import decode_file, shorten
from forj.ops.dispatch import JsonDispatcher
from forj.ops.jobs import show_job
from forj.ops.payload_files import NOT_UTF8, SWELLING, PayloadFile


def dispatch(
    context: AppContext,
    name: JobName,
    payload: Annotated[
        str | None, typer.Option(metavar="JSON", help="The payload; - reads it from stdin.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option("--from", metavar="FILE", help="JSON Lines, or one JSON array; - is stdin."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Then print each result; exit 1 if a job fails.")
    ] = False,
) -> None:
    """Dispatch a job, or one for each payload in a file, and print the ids.

    \b
    Examples:
      bin/app job:dispatch emails:welcome --payload '{"user_id": 1}' --wait
      bin/app job:dispatch emails:welcome --from users.jsonl
    """
    if payload is not None and file is not None:
        raise InvalidOption("give --payload or --from, not both")
    invocation = context.obj
    manager = invocation.manager
    spec = manager.settings.app.job(name)
    (queue,) = invocation.select([spec.queue], creates=True)
    if wait and queue.settings.url.driver == "memory":
        raise ConfigError("--wait would never end, because no worker can see this queue")

    dispatcher = JsonDispatcher(manager, spec, invocation.registry.jobs_by_name[spec.name].types)
    if file is None:
        text = read_payload(manager.settings.max_payload_bytes) if payload == "-" else payload
        try:
            handles = [dispatcher.one(text)]
        except QueueUnavailable as error:
            for job_id in error.uncertain:
                tell(f"note: it may have been stored, as {job_id}, so look before you repeat it")
            raise
    else:
        try:
            with _opened(file, manager.settings.max_payload_bytes) as payloads:
                handles = dispatcher.many(payloads)
        except QueueUnavailable as error:
            if error.confirmed:
                show("\n".join(error.confirmed))
                stored, unsure = len(error.confirmed), len(error.uncertain)
                tell(f"note: the first {stored:,} are stored, and the next {unsure:,} may be")
            raise
    show("\n".join(handle.id for handle in handles))
    duplicates = sum(handle.duplicate for handle in handles)
    if duplicates and spec.debounce:
        tell(f"note: {duplicates:,} dispatch(es) gave their payload to a debounced job that waits")
    elif duplicates:
        tell(f"note: {duplicates:,} unique job(s) were already stored, and were not added again")
    if wait:
        for handle in handles:
            handle.result()
            print(json.dumps(show_job(manager, handle.id, queue.name)["result"]), flush=True)


def read_payload(max_bytes: int) -> str:
    """Read a payload from stdin, but never much more than could be stored."""
    most = SWELLING * max_bytes
    data = sys.stdin.buffer.read(most + 1)
    if len(data) > most:
        raise InvalidPayload(
            f"the payload on stdin is far over the limit of {max_bytes:,} bytes; store the data "
            "elsewhere and pass a reference, or raise QUEUE_MAX_PAYLOAD_BYTES"
        )
    try:
        return decode_file(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidPayload(f"stdin:{line}: {NOT_UTF8}") from None


@contextmanager
def _opened(file: str, max_bytes: int) -> Iterator[PayloadFile]:
    is_stdin = file == "-"
    try:
        data = open(sys.stdin.fileno() if is_stdin else file, "rb", closefd=not is_stdin)  # noqa: SIM115
    except OSError as error:
        raise InvalidOption(f"cannot read {shorten(file, 300)}: {error.strerror}") from None
    name = "stdin" if is_stdin else file
    try:
        with data:
            yield PayloadFile(data, name, max_bytes)
    except UnicodeDecodeError:  # UTF-16 that is cut short
        raise InvalidPayload(f"{name}: {NOT_UTF8}") from None
