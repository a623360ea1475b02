"""Renders the templates into the text of an app's generated files."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import jinja2

from forj.codegen.config.project import AppConfig, Project
from forj.codegen.emit import TEMPLATES, layout
from forj.codegen.emit.arguments import client_names
from forj.codegen.emit.imports import Imports
from forj.codegen.emit.names import Names
from forj.codegen.emit.snippets import Snippets
from forj.codegen.emit.writing import MARKER
from forj.codegen.literals import literal
from forj.codegen.resolve.symbols import Symbol
from forj.codegen.scan.model import Declarations
from forj.core.manifest import WIRING_VERSION

_HEADER = "\0"  # holds the place of the imports, which are known only at the end
# Each generated module, with the names that it defines, which its imports must not take.
_MODULES: dict[str, tuple[str, ...]] = {
    "__init__": (),
    "__main__": (),
    "client": ("Jobs", "SyncJobs"),
    "manifest": (),
    "registry": ("Providers", "REGISTRY"),
    "testing": (),
    "worker": (),
}


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(lay_out=layout.lay_out, literal=literal, docstring=layout.docstring)
    environment.globals.update(
        notice=f"# {MARKER}. Do not edit: change the source, and run it again.",
        wiring_version=WIRING_VERSION,
        Group=layout.Group,
        call=layout.call,
        prefixed=layout.prefixed,
    )
    return environment


def render(
    project: Project, app: AppConfig, found: Declarations, is_own: Callable[[str], bool]
) -> dict[Path, str]:
    """The text of each file, by path. `is_own` tells the project's modules from libraries."""
    names = Names(found)
    depth = len(app.output_folder.relative_to(project.root).parts)

    def is_first_party(module: str) -> bool:
        return is_own(module) or module.startswith(f"{app.output}.")

    def render_module(name: str) -> str:
        imports = Imports(is_first_party)
        template = templates().get_template(f"wiring/{name}.py.jinja")
        context = {
            "app": app,
            "found": found,
            "depth": depth,
            "names": names,
            "header": _HEADER,
            "code": Snippets(names, imports, app.output),
            "use": lambda module, name: imports.value(Symbol(module, name)),
            "wiring": lambda module, name: imports.value(Symbol(f"{app.output}.{module}", name)),
        }
        text = template.render(context)
        reserved = {*names.taken, *_MODULES[name]}
        if name == "client":
            reserved |= client_names(found, names)
        imports.choose_names(reserved, names.fallbacks)
        if imports.needs_second_pass:
            text = template.render(context)
        return layout.pin_long_statements(text.replace(_HEADER, imports.header(), 1))

    files = {app.output_folder / f"{name}.py": render_module(name) for name in _MODULES}
    roots = {app.output_folder.parents[app.output.count(".")]}
    roots |= {folder.parents[package.count(".")] for package, folder in app.packages.items()}
    source_path = ":".join(
        sorted("$root" if root == project.root else "$root/src" for root in roots)
    )
    script = templates().get_template("bin/app.jinja").render(app=app, source_path=source_path)
    return files | {project.root / "bin" / app.script: script}
