"""The `forj import:celery` command."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from forj.cli.output import show
from forj.cli.selection import AppOption, selected_project
from forj.codegen.config.project import PYPROJECT, AppConfig, Project, find_package, top_level
from forj.codegen.emit.writing import Change, remove_bytecode
from forj.codegen.scaffold.draft import drafting
from forj.codegen.scaffold.packages import django_settings
from forj.core.extras import require_extra
from forj.core.text import printable

if TYPE_CHECKING:
    from forj.codegen.celery.rewrite import Move

_VALIDATED = (
    "A job's arguments are validated, so a call that does not fit the annotations raises\n"
    "forj.InvalidPayload. `forj check` finds the wrong calls, wherever mypy knows their types."
)


def import_celery(
    context: typer.Context,
    packages: Annotated[
        list[str], typer.Argument(metavar="PACKAGE...", help="Where the tasks are.")
    ],
    write: Annotated[bool, typer.Option("--write", help="Change the files.")] = False,
    app: AppOption = None,
) -> None:
    """Show a diff that turns Celery tasks into jobs, and list what it cannot carry over.

    \b
    Examples:
      forj import:celery shop
      forj import:celery shop --write
    """
    require_extra("tools", "libcst", "`forj import:celery`")
    from forj.codegen.celery.rewrite import plan_move

    packages = [package.strip("/").removeprefix("src/").replace("/", ".") for package in packages]
    project = selected_project(context, app) if _is_set_up() else Project(Path.cwd(), (), ())
    config = project.main_app if project.apps else None
    scanned = _packages_for_init(project, packages)
    move = plan_move(project, packages, config.output if config else f"{scanned[0]}.wiring")
    for path, (before, after) in move.files.items():
        old, new = (tree.code.replace("\r\n", "\n") for tree in (before, after))
        print(printable(Change(path, project.shown(path), old, new).diff(), keep="\n\t"))
    if write:
        with drafting(project.root) as draft:
            for path, (_, after) in move.files.items():
                draft.write(path, after.bytes)
                remove_bytecode(path)
    _show_findings(move)
    total = len(move.moved) + len(move.left)
    show(f"\n{len(move.moved)} of {total} tasks {'have moved' if write else 'can move'}.")
    if move.moved and write:
        show(_VALIDATED)
        show("A job runs again after a crash, so each must be safe to repeat. Next:")
        show("\n".join(f"  {command}" for command in _next_commands(move, scanned, config)))
    elif move.moved:
        show(_VALIDATED)
        show("Nothing was changed; --write does that.")


def _is_set_up() -> bool:
    """Whether there is a forj project here. Without one, a team can still see what would move."""
    files = (folder / PYPROJECT for folder in (Path.cwd(), *Path.cwd().parents))
    nearest = next((file for file in files if file.is_file()), None)
    return nearest is not None and b"tool.forj" in nearest.read_bytes()


def _packages_for_init(project: Project, packages: list[str]) -> list[str]:
    """The first gets the wiring and names the app. In Django that is the project, and no app."""
    home = top_level(django_settings(project.root) or "")
    is_django = home and find_package(project.root, home)
    return list(dict.fromkeys([home, *packages])) if is_django else packages


def _show_findings(move: "Move") -> None:
    """Those that are alike are listed together, with the places of all."""
    for title, is_obstacle in (("These differ under forj:", False), ("These stay:", True)):
        groups = defaultdict(list)
        for finding in move.findings:
            if bool(finding.task) == is_obstacle:
                groups[finding.problem, finding.forj_way].append(finding)
        if groups:
            show(f"\n{title}")
        for (problem, forj_way), findings in groups.items():
            show()
            for site, _, _, task in findings:
                show(f"{site.path}:{site.line}: {f'{task}: ' if task else ''}{problem}")
            show(f"  forj: {forj_way}")


def _next_commands(move: "Move", packages: list[str], config: AppConfig | None) -> list[str]:
    known = {"default", *(queue.name for queue in config.queues)} if config else {"default"}
    missing = sorted({task.queue for task in move.moved} - known)
    commands = [f"forj make:queue {queue}" for queue in missing]
    if config is None:
        commands.insert(0, " --package ".join(["forj init", *packages]))
    return [*commands, "forj generate", "forj lock", "forj check"]
