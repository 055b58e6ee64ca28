"""Files that only their owner can read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def open_private(path: Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


@contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[BinaryIO]:
    """Whoever reads meanwhile, or after a crash, gets the old file or the new one."""
    partial = partial or partial_of(path)
    try:
        with os.fdopen(open_private(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        owned_like(partial, path if path.exists() else path.parent)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def owned_like(path: Path, other: Path) -> None:
    """What root writes with a command must stay readable to the gateway."""
    if os.geteuid() == 0:
        owner = other.stat()
        os.chown(path, owner.st_uid, owner.st_gid)
