"""Opens the engine that the settings ask for."""

from demur.config.settings import DEFAULT_MODEL, Settings
from demur.core.errors import ConfigError
from demur.engines.protocol import Engine
from demur.engines.remote.engine import RemoteEngine


def open_engine(settings: Settings) -> Engine:
    if settings.upstream:
        key = settings.upstream_key.get_secret_value() if settings.upstream_key else None
        return RemoteEngine(str(settings.upstream), key, settings.connect_timeout, settings.idle_timeout)
    try:
        from demur.engines.local.engine import LocalEngine
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"The embedded engine needs the `local` extra ({error.name} is missing). "
            'In a clone of Demur, run: pip install -c constraints.txt ".[local]"\n'
            "Or put Demur in front of a server, with --upstream."
        ) from error
    return LocalEngine(settings.model or DEFAULT_MODEL, settings.adapters, settings.dtype)
