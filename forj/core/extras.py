"""Optional dependencies."""

from importlib import import_module

from forj.core.errors import ConfigError


def require_extra(extra: str, module: str, feature: str) -> None:
    try:
        import_module(module)
    except ImportError as error:
        raise ConfigError(f'{feature} needs an extra: pip install "forj-jobs[{extra}]"') from error
