"""Optional dependencies."""

from importlib.util import find_spec

from forj.core.errors import ConfigError


def require_extra(extra: str, module: str, feature: str) -> None:
    if find_spec(module) is None:
        raise ConfigError(f'{feature} needs an extra: pip install "forj-jobs[{extra}]"')
