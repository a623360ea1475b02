"""The `job:dispatch` command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from forj.cli.invocation import Invocation
from forj.cli.options import JobName
from forj.cli.output import show, tell
from forj.core.errors import ConfigError, InvalidOption, InvalidPayload, QueueUnavailable
from forj.core.text import decode_file
from forj.ops.dispatch import JsonDispatcher
from forj.ops.jobs import show_job


def dispatch(
    context: typer.Context,
    name: JobName,
    payload: Annotated[
        str | None, typer.Option(metavar="JSON", help="The payload; - reads it from stdin.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option("--from", metavar="FILE", help="JSON Lines, a payload a line; - is stdin."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Then print each result; exit 1 if a job fails.")
    ] = False,
) -> None:
    """Dispatch a job, or one for each line of a file, and print the ids.

    \b
    Examples:
      bin/app job:dispatch emails:welcome --payload '{"user_id": 1}' --wait
      bin/app job:dispatch emails:welcome --from users.jsonl
    """
    if payload is not None and file is not None:
        raise InvalidOption("give --payload or --from, not both")
    invocation = Invocation.of(context)
    manager, spec = invocation.manager, invocation.app.job(name)
    (queue,) = invocation.select([spec.queue])
    if wait and queue.settings.url.driver == "memory":
        raise ConfigError("--wait would never end, because no worker can see this queue")

    dispatcher = JsonDispatcher(manager, spec, invocation.registry.jobs_by_name[spec.name].types)
    if file is None:
        text = read_payload(manager.settings.max_payload_bytes) if payload == "-" else payload
        handles = [dispatcher.one(text)]
    else:
        try:
            handles = dispatcher.lines(_read_lines(file), "stdin" if file == "-" else file)
        except QueueUnavailable as error:
            if error.confirmed:
                show("\n".join(error.confirmed))
                stored, unsure = len(error.confirmed), len(error.uncertain)
                tell(f"note: the first {stored:,} are stored, and the next {unsure:,} may be")
            raise
    show("\n".join(handle.id for handle in handles))
    if duplicates := sum(handle.duplicate for handle in handles):
        tell(f"note: {duplicates:,} unique job(s) were already stored, and were not added again")
    for handle in handles if wait else ():
        handle.result()
        print(json.dumps(show_job(manager, handle.id, queue.name)["result"]), flush=True)


def read_payload(max_bytes: int) -> str:
    most = 8 * max_bytes  # indentation, escapes or UTF-16 may swell a payload that fits
    if len(data := sys.stdin.buffer.read(most + 1)) > most:
        raise InvalidPayload(
            f"the payload on stdin is far over the limit of {max_bytes:,} bytes; store the data "
            "elsewhere and pass a reference, or raise QUEUE_MAX_PAYLOAD_BYTES"
        )
    return _decode(data, "stdin")


def _read_lines(file: str) -> str:
    try:
        return _decode(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes(), file)
    except OSError as error:
        raise InvalidOption(f"cannot read {file}: {error.strerror}") from None


def _decode(data: bytes, source: str) -> str:
    try:
        return decode_file(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidPayload(f"{source}:{line}: this is not UTF-8; save it as UTF-8") from None
