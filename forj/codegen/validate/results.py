"""Finds the parameter through which a job takes the results of the batch that it follows."""

from collections.abc import Iterator

from forj.codegen.diagnostics import Diagnostic
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.types import Type
from forj.codegen.scan.model import Declarations, Job


def take_results(found: Declarations, types: TypeReader) -> Iterator[Diagnostic]:
    """Fill in each job's `results`, and that parameter's source."""
    for declaration in (*found.jobs, *found.beside_jobs, *found.providers):
        for parameter in declaration.parameters:
            if not any(_is_results(each, types) for each in parameter.type.members):
                continue
            parameter.source, written = "results", parameter.written
            if not isinstance(declaration, Job) or written is None:
                message = f"{parameter.name} is a forj.Results, which only a job's handler can take"
                help = "take it in the handler of a batch's `then`, and pass it on"
            elif declaration.results is not None:
                message = f"{parameter.name} is a second forj.Results, and a job follows one batch"
                help = "keep one; it can be iterated more than once"
            elif not _is_results(parameter.type, types) or not parameter.type.expanded.arguments:
                message = f"{parameter.name} must be a forj.Results of one type"
                help = "write forj.Results[Part], with what the batch's members return"
            else:
                # Read again as data, which keeps the constraints in `Annotated`.
                type = types.read(written.module, written.annotation, is_serialized=True)
                declaration.results = type.expanded.arguments[0]
                continue
            yield Diagnostic(parameter.site, "bad-declaration", message, help)


def _is_results(type: Type, types: TypeReader) -> bool:
    return types.key(Type(type.expanded.head)) == "forj.Results"
