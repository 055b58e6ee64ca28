"""Files that only their owner can read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from demur.core.stored import partial_of, replacing

_MODE = 0o600


def open_private(path: Path, flags: int) -> int:
    return os.open(path, flags, _MODE)


@contextmanager
def replacing_privately(path: Path, partial: Path | None = None) -> Iterator[BinaryIO]:
    partial = partial or partial_of(path)
    with replacing(path, partial, _MODE) as file:
        yield file
        owned_like(partial, path if path.exists() else path.parent)


def owned_like(path: Path, other: Path) -> None:
    """What root writes with a command must stay readable to the gateway."""
    if os.geteuid() == 0:
        owner = other.stat()
        os.chown(path, owner.st_uid, owner.st_gid)
