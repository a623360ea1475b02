"""Carries an edit of a job's retries, backoff, timeout or priority straight into the wiring.

No check reads those options, and nothing else in the wiring depends on them. So the passages that
state them can be replaced, without reading the rest of the project.
"""

import ast
import copy
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from forj.codegen.config.project import AppConfig
from forj.codegen.diagnostics import Diagnostics
from forj.codegen.emit.layout import WIDTH, width
from forj.codegen.emit.policies import POLICY_OPTIONS, policy_passages
from forj.codegen.resolve.decorators import DecoratorUse
from forj.codegen.resolve.symbols import Resolver
from forj.codegen.scan.model import Declarations
from forj.codegen.scan.options import OptionReader
from forj.codegen.source.files import digest
from forj.codegen.source.modules import Module
from forj.core.manifest import JobSpec


class NeedsRun(Exception):
    """Only a full run can tell what an edit comes to."""


class Stated(NamedTuple):
    """What one app's wiring says of a job's policy. It can be cached as JSON."""

    script: str
    function: str
    passages: dict[str, str]  # by the name of the generated file


def stated_policies(apps: list[tuple[AppConfig, Declarations]]) -> dict[str, list[Stated]]:
    """By each file with jobs, as shown. Empty if a docstring could be mistaken for a passage."""
    stated: dict[str, list[Stated]] = {}
    for app, found in apps:
        for job in found.jobs:
            if "`, on the queue `" in job.docstring:
                return {}
            each = Stated(app.script, job.function.name, policy_passages(job.spec))
            stated.setdefault(job.module.path, []).append(each)
    return stated


def outline_without_policies(module: Module, handlers: Collection[str]) -> str:
    """A digest of all but plain functions' bodies, and the policies of the named handlers."""
    lines = module.source.split("\n")
    left_out, calls = list(module.dropped), []
    for name in sorted(handlers):
        binding = module.bindings.get(name)
        if binding is None or binding.definition is None:
            raise NeedsRun
        for node in binding.definition.decorator_list:
            if isinstance(node, ast.Call):
                left_out.append(range(node.lineno, (node.end_lineno or 0) + 1))
                node = copy.copy(node)
                node.keywords = [each for each in node.keywords if each.arg not in POLICY_OPTIONS]
            calls.append(f"{name} {ast.dump(node)}")
    for span in sorted(left_out, key=lambda span: -span.start):
        del lines[span.start - 1 : span.stop - 1]
    return digest("\n".join([*lines, *calls]).encode(errors="surrogatepass"))


def restated(
    stated: Stated, app: AppConfig, resolver: Resolver, module: Module, uses: list[DecoratorUse]
) -> Stated:
    """The same job as the edited module declares it. `uses` are all of that module's."""
    handler = module.bindings[stated.function].definition
    decorators = [use.decorator for use in uses if use.decorated is handler]
    if len(decorators) != 1:
        raise NeedsRun
    diagnostics = Diagnostics()
    options, _ = OptionReader(app, resolver, diagnostics).read(module, decorators[0], "job")
    if diagnostics.count:
        raise NeedsRun
    policy = {name: options[name] for name in ("name", "queue", *POLICY_OPTIONS) if name in options}
    spec = JobSpec(handler=f"{module.name}.{stated.function}", **policy)
    return stated._replace(passages=policy_passages(spec))


def replace_passages(files: dict[Path, str], app: AppConfig, old: Stated, new: Stated) -> None:
    """`files` is the generated text. A file that it lacks is read from the disk."""
    for name, before in old.passages.items():
        after, path = new.passages[name], app.output_folder / name
        text = files.get(path) or path.read_bytes().decode()
        # A long line changes its whole statement: see `pin_long_statements`.
        is_long = (
            name == "manifest.py" and max(map(width, f"{before}\n{after}".split("\n"))) > WIDTH
        )
        if is_long or before not in text:
            raise NeedsRun
        files[path] = text.replace(before, after)
