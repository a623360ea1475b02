"""`forj make:job` and `make:queue`: add one to an app, and bring its wiring up to date."""

import re
import unicodedata
from pathlib import Path

from forj.codegen.config.project import NAME, NAME_RULE, AppConfig, Project
from forj.codegen.config.reader import load_project
from forj.codegen.diagnostics import BuildFailed, Diagnostic
from forj.codegen.emit.render import templates
from forj.codegen.generate import plan
from forj.codegen.scaffold.draft import Draft
from forj.codegen.scaffold.pyproject import add_settings
from forj.core.errors import ConfigError
from forj.core.manifest import attribute_of
from forj.core.tables import TABLES
from forj.core.text import suggest

EXAMPLE_PAYLOAD = '{"name": "Ada"}'

_LONGEST_NAME = 60  # it also names a file, a class and a function


def check_name(name: str, kind: str) -> None:
    if not NAME.fullmatch(name):
        raise ConfigError(f"{name!r} is not a valid {kind} name; {NAME_RULE}")


def add_queue(draft: Draft, project: Project, name: str, workers: int) -> list[Diagnostic]:
    """Returns the errors that still keep the wiring from being written."""
    app = project.main_app
    check_name(name, "queue")
    keys = (*app.table.split("."), "queues", name)
    if any(queue.name == name for queue in app.queues):
        raise ConfigError(
            f'the queue "{name}" already exists; set its workers under [{".".join(keys)}]'
        )
    add_settings(draft, keys, {"workers": workers})
    try:
        draft.write_wiring(plan(load_project(project.root).select(app.name)).changes)
    except BuildFailed as failure:
        if not _was_lacking_queues(project.select(app.name)):
            raise
        return failure.diagnostics  # keep the queue: the user is adding missing ones one by one
    return []


def lacks_queues(failure: BuildFailed) -> bool:
    return any(found.code == "unknown-queue" for found in failure.diagnostics)


def _was_lacking_queues(before: Project) -> bool:
    try:
        plan(before)
    except BuildFailed as failure:
        return lacks_queues(failure)
    return False


def add_job(draft: Draft, project: Project, name: str, queue: str) -> None:
    """Write an example handler in a new module."""
    app = project.main_app
    project = project.select(app.name)
    _check_job_name(name)
    _check_queue(app, queue)
    _check_unused(project, name)

    function = attribute_of(name).lower()
    # Without accents, which ruff refuses in a module's name and file systems spell differently.
    module = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", function))
    path = _jobs_folder(app) / f"{unicodedata.normalize('NFC', module)}.py"
    if path.with_suffix("").is_dir():
        raise ConfigError(f"{draft.shown(path.with_suffix(''))} exists; choose another name")
    draft.create_package(path.parent)
    source = templates().get_template("scaffold/job.py.jinja")
    draft.create(path, source.render(name=name, queue=queue, function=function))
    try:
        planned = plan(project, allow_unscanned=True)
    except BuildFailed as failure:
        # The error is in the new file, which is about to be removed, so leave its position out.
        first = failure.diagnostics[0]
        raise ConfigError(f"{first.message}; {first.help}") from None
    if not any(job.spec.name == name for job in planned.jobs):
        raise ConfigError(
            f"{draft.shown(path)} would not be scanned; see exclude and output in [{app.table}]"
        )
    draft.write_wiring(planned.changes)


def _check_job_name(name: str) -> None:
    """Check only that the name is safe in a path and in source. The scan checks the rest."""
    if not (re.search("[:.]", name) and attribute_of(name).isidentifier()):
        raise ConfigError(
            f'{name!r} is not a valid job name; join two or more words with ":" or ".", '
            'such as "emails:welcome"'
        )
    if len(name) > _LONGEST_NAME:
        raise ConfigError(f"this job name is too long; use at most {_LONGEST_NAME} characters")


def _check_queue(app: AppConfig, queue: str) -> None:
    known = [spec.name for spec in app.queues]
    if queue not in known:
        raise ConfigError(
            f'unknown queue "{queue}"; {suggest(queue, known)}\nAdd a queue with `forj make:queue`.'
        )


def _check_unused(project: Project, name: str) -> None:
    view = attribute_of(name).lower()
    if view in TABLES:
        raise ConfigError(f'the name "{name}" would hide the SQL table {view}; choose another')
    for job in plan(project, allow_unscanned=True).jobs:
        if name in job.spec.aliases or job.spec.view == view:
            raise ConfigError(
                f'the name "{name}" is taken by the {job} at {job.site.path}:{job.site.line}; '
                "choose another"
            )


def _jobs_folder(app: AppConfig) -> Path:
    package = next(iter(app.packages.values()))
    folder = package / "jobs"
    # A jobs/ folder would hide a jobs.py.
    is_taken = folder.with_suffix(".py").exists() or folder == app.output_folder
    return package if is_taken or package.name == "jobs" else folder
