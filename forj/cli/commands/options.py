"""The arguments and options that several commands take."""

from typing import Annotated

import typer


def _queue_names(context: typer.Context) -> list[str]:
    """For shell completion. There is no app to ask when `forj` is what is being completed."""
    return [queue.name for queue in context.obj.app.queues] if context.obj else []


def _job_names(context: typer.Context) -> list[str]:
    return list(context.obj.app.jobs_by_name) if context.obj else []


def queue_option(help: str) -> object:
    return typer.Option("-q", "--queue", metavar="NAME", help=help, autocompletion=_queue_names)


Queues = Annotated[list[str] | None, queue_option("Repeatable. [default: all]")]
InQueue = Annotated[str | None, queue_option("Look only here.")]
QueueName = Annotated[str, typer.Argument(metavar="NAME", autocompletion=_queue_names)]
OptionalQueueName = Annotated[
    str | None, typer.Argument(metavar="NAME", autocompletion=_queue_names)
]
JobName = Annotated[str, typer.Argument(metavar="NAME", autocompletion=_job_names)]
JobNameFilter = Annotated[
    str | None,
    typer.Option(
        "--job", "--name", metavar="NAME", help="Only this job.", autocompletion=_job_names
    ),
]
JobId = Annotated[str, typer.Argument(metavar="ID")]
Force = Annotated[bool, typer.Option("-f", "--force", help="Do not ask first.")]
