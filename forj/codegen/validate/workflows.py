"""Finds which jobs are workflows, reads their steps, and checks who asks for a flow."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from forj.codegen.diagnostics import Diagnostic, Diagnostics
from forj.codegen.resolve.symbols import Resolver, Symbol
from forj.codegen.resolve.types import Type
from forj.codegen.scan.model import Declarations, Job
from forj.codegen.workflows.statements import read_steps
from forj.core.manifest import WorkflowSpec


def read_workflow(
    job: Job, jobs: Sequence[Job], resolver: Resolver, diagnostics: Diagnostics
) -> None:
    """If the job takes a flow, fill in its steps."""
    flows = [parameter for parameter in job.parameters if parameter.is_flow]
    wanted, source = ("Flow", "flow") if job.is_async else ("SyncFlow", "sync_flow")
    if not flows:
        if job.signals and job.is_payload_known:
            message = f"the {job} has signals, but is no workflow, so it could not wait for them"
            help = f"add the parameter `flow: forj.{wanted}`, or remove signals="
            raise Diagnostic(job.site_of("signals", ""), "bad-workflow", message, help)
        return
    if len(flows) > 1:
        message = f"{job.symbol.name} takes two flows"
        raise Diagnostic(flows[1].site, "bad-workflow", message, "remove this one")
    if flows[0].source != source:
        shape = "an `async def`" if job.is_async else "a plain `def`"
        message = f"{job.symbol.name} is {shape}, so it cannot use a {flows[0].type}"
        raise Diagnostic(flows[0].site, "bad-workflow", message, f"annotate it as forj.{wanted}")
    for name, type in job.signals.items():
        if unfit := _never_data(type, resolver):
            message = f'the signal "{name}" holds a {unfit}, which JSON cannot carry'
            help = "use a pydantic model, a dataclass or plain data; pass an id for the rest"
            diagnostics.add(Diagnostic(job.site_of("signals", ""), "bad-annotation", message, help))
    job.steps = read_steps(job, jobs, resolver, diagnostics)
    steps = tuple(step.spec for step in job.steps)
    additions = tuple(sorted({step.name for step in steps if step.kind == "added"}))
    workflow = WorkflowSpec(signals=tuple(job.signals), additions=additions, steps=steps)
    job.spec = replace(job.spec, workflow=workflow)


def misplaced_flows(found: Declarations) -> Iterator[Diagnostic]:
    for declaration in (*found.beside_jobs, *found.providers, *found.generic_providers):
        for parameter in declaration.parameters:
            if parameter.is_flow:
                name = declaration.symbol.name
                message = f"{name} takes a {parameter.type}, which only a job's handler is given"
                help = "ask for it in the handler, and pass it from there to plain functions"
                yield Diagnostic(parameter.site, "bad-workflow", message, help)


def _never_data(type: Type, resolver: Resolver) -> Type | None:
    """A part of the type that surely has no JSON form. `forj check` finds the others."""
    type = type.expanded
    if type.metadata:  # which may say how to write it
        return None
    if str(type.head) in ("collections.abc.Callable", "builtins.type"):
        return type
    head = type.head
    if isinstance(head, Symbol) and resolver.is_own(head.module):
        if found := resolver.class_of(head):
            node = found[1]
            if not (node.bases or node.decorator_list or "__get_pydantic" in ast.unparse(node)):
                return type
        return None
    return next(filter(None, (_never_data(part, resolver) for part in type.arguments)), None)
