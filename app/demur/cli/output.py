"""The files that commands write."""

import tempfile
from pathlib import Path

from demur.core.errors import ConfigError


def require_writable(path: Path, data: Path) -> None:
    """Before the run, not after it."""
    if path.resolve() == data.resolve():
        raise ConfigError(f"--out: {path} is the data itself.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path.parent):
            if path.is_dir():
                raise ConfigError(f"--out: {path} is a folder.")
    except OSError as error:
        raise ConfigError(f"--out: cannot write {path}: {error.strerror}.") from None
