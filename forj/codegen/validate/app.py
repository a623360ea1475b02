"""Runs every check on one app."""

from forj.codegen.config.project import AppConfig
from forj.codegen.diagnostics import Diagnostics, reporting_deep_nesting
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.symbols import Resolver
from forj.codegen.scan.model import Declarations
from forj.codegen.validate.arguments import Arguments
from forj.codegen.validate.controls import (
    conflicting_limits,
    meaningless_combinations,
    payload_mismatches,
)
from forj.codegen.validate.fields import Fields
from forj.codegen.validate.names import clashing_names
from forj.codegen.validate.providers import assign_providers, check_providers
from forj.codegen.validate.schedules import unfit_payloads
from forj.codegen.validate.workflows import misplaced_flows, read_workflow


def validate(
    app: AppConfig, found: Declarations, resolver: Resolver, diagnostics: Diagnostics
) -> None:
    """Add each error to `diagnostics`, and complete `found` for rendering."""
    types = TypeReader(resolver)
    diagnostics.add(*clashing_names(found.jobs), *conflicting_limits(found.jobs))
    with diagnostics.catching():
        assign_providers(app, found, types, diagnostics)
    arguments = Arguments(resolver, types)
    for job in found.jobs:
        with diagnostics.catching(), reporting_deep_nesting(job.site, job.symbol.name):
            diagnostics.add(*arguments.take(job), *meaningless_combinations(job))
            if job.is_payload_known:
                fields = Fields(resolver, types)
                diagnostics.add(*payload_mismatches(job, fields), *unfit_payloads(job, fields))
        with diagnostics.catching(), reporting_deep_nesting(job.site, job.symbol.name):
            read_workflow(job, found.jobs, resolver, diagnostics)
    diagnostics.add(*misplaced_flows(found))
    with diagnostics.catching():
        check_providers(found, types, diagnostics)
