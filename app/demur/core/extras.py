"""Heavy libraries are optional, and a missing one names its install command."""

from collections.abc import Iterator
from contextlib import contextmanager

from demur.core.errors import ConfigError


@contextmanager
def needs_extra(extra: str, what: str, otherwise: str = "") -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{what} needs the `{extra}` extra ({error.name} is missing). "
            f'In a clone of Demur, run: pip install -c constraints.txt ".[{extra}]"\n{otherwise}'.strip()
        ) from error
