"""Finds what provides a type: its own provider, a generic one, or a class that has it as a base."""

from dataclasses import replace

from forj.codegen.config.project import AppConfig
from forj.codegen.diagnostics import Diagnostic
from forj.codegen.resolve.annotations import TypeReader
from forj.codegen.resolve.types import ANY, NONE, Type, union
from forj.codegen.scan.model import BuiltIn, Declaration, Declarations, Parameter, Provider

_Match = tuple[Provider, dict[str, Type]]  # and the values of its type variables

_LONGEST_KEY = 2_000  # which ends a generic provider that needs itself for an ever larger type


class Sources:
    """It adds the providers that it derives to `found.providers`."""

    def __init__(self, app: AppConfig, found: Declarations, types: TypeReader) -> None:
        self._found = found
        self._types = types
        self._declared = [*found.providers, *found.generic_providers]
        self.by_key: dict[str, Provider | BuiltIn] = {
            "forj.Context": "ctx",
            "forj.Next": "call_next",
            "forj.Flow": "flow",
            "forj.SyncFlow": "sync_flow",
        }
        for module in (app.output, f"{app.output}.client"):
            self.by_key |= {f"{module}.Jobs": "jobs", f"{module}.SyncJobs": "sync_jobs"}

    def find(self, parameter: Parameter, user: Declaration) -> Provider | BuiltIn | None:
        """Raises a `Diagnostic` if several providers would do equally well."""
        wanted = without_none(parameter.type)  # `Mailer | None` takes a Mailer too
        for type in (parameter.type, wanted):
            source = self.by_key.get(self._types.key(type))
            # A class that wraps another of its kind asks for their common base, and is not it.
            if source and not (
                isinstance(source, Provider) and source.is_base and user in source.needs
            ):
                return source
        # Ignore a label on one of forj's own types, such as Context, since each has one source.
        source = self.by_key.get(self._types.key(wanted, with_labels=False))
        if isinstance(source, str):
            return source
        if len(self._types.key(wanted)) > _LONGEST_KEY:
            return None
        return self._derive(wanted, parameter, user)

    def _derive(self, wanted: Type, parameter: Parameter, user: Declaration) -> Provider | None:
        generic = [(provider, provider.provides) for provider in self._found.generic_providers]
        if match := self._only_match(generic, wanted, parameter):
            return self._instance(*match, wanted)
        others = (provider for provider in self._declared if provider.symbol != user.symbol)
        bases = [(provider, base) for provider in others for base in provider.bases]
        match = self._only_match(bases, wanted, parameter)
        if match is None:
            return None
        declared, values = match
        concrete = declared
        if declared.variables:
            concrete = self._instance(declared, values, declared.provides.substituted(values))
        source = Parameter("", concrete.provides, concrete.site, source=concrete)
        as_base = replace(
            concrete, provides=wanted, parameters=[source], origin=declared, is_base=True
        )
        return self._add(as_base)

    def _only_match(
        self, offers: list[tuple[Provider, Type]], wanted: Type, parameter: Parameter
    ) -> _Match | None:
        matches = {}
        for provider, offered in offers:
            values = dict.fromkeys(provider.variables, ANY)
            if self._fits(offered, wanted, values):
                matches[provider] = values
        if len(matches) > 1 and not parameter.has_default:
            message = f"{len(matches)} providers could serve as {wanted}"
            help = f"ask for one of them, or add a provider that returns {wanted} and so chooses"
            notes = [f"one is {provider}" for provider in matches]
            raise Diagnostic(parameter.site, "duplicate-provider", message, help, notes)
        return matches.popitem() if len(matches) == 1 else None

    def _fits(self, offered: Type, wanted: Type, values: dict[str, Type]) -> bool:
        """Whether `offered` is `wanted` for some values of its variables, which it fills in."""
        key = self._types.key
        if isinstance(offered.head, str) and offered.head in values:
            if values[offered.head] is ANY:
                values[offered.head] = wanted
            return key(values[offered.head]) == key(wanted)
        offered, wanted = offered.expanded, wanted.expanded
        if key(replace(offered, arguments=())) != key(replace(wanted, arguments=())):
            return False
        if not wanted.arguments:  # a bare `Repo` is `Repo[Any]`
            return True
        pairs = zip(offered.arguments, wanted.arguments, strict=False)
        is_alike = len(offered.arguments) == len(wanted.arguments)
        return is_alike and all(self._fits(*pair, values) for pair in pairs)

    def _instance(self, generic: Provider, values: dict[str, Type], provides: Type) -> Provider:
        known = self.by_key.get(self._types.key(provides))
        if isinstance(known, Provider):
            return known
        parameters = []
        for parameter in generic.parameters:
            type = parameter.type.substituted(values)
            is_class = str(type.head) == "builtins.type" and type != parameter.type
            source = type.arguments[0] if is_class and type.arguments[0] != ANY else None
            parameters.append(replace(parameter, type=type, source=source))
        return self._add(replace(generic, provides=provides, parameters=parameters, origin=generic))

    def _add(self, derived: Provider) -> Provider:
        self.by_key.setdefault(self._types.key(derived.provides), derived)
        self._found.providers.append(derived)
        return derived


def without_none(type: Type) -> Type:
    return union([member for member in type.members if member != NONE] or [NONE])
