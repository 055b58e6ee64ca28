"""Files that ship with Demur, and files that it writes and reads again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from demur.core.errors import ConfigError, DemurError, first_problem

_PACKAGE = Path(__file__).parents[1]

Stored = TypeVar("Stored", bound=BaseModel)


def shipped_folder(name: str) -> Path:
    """A folder that ships with Demur: inside the package in a wheel, and beside `app/` in a checkout."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parents[1] / name


class StorageError(DemurError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"Cannot write {path}: {cause}. What was stored is whole, and the same command goes on."
        )


def read_stored(path: Path, shape: type[Stored], latest: int | None = None) -> Stored:
    return validated(read_json(path, latest), shape, path)


def read_json(path: Path, latest: int | None) -> object:
    """Reads a JSON file, and refuses one whose `format` is later than `latest`."""
    try:
        fields = from_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not JSON in UTF-8: {error}") from None
    version = fields.get("format") if isinstance(fields, dict) else None
    if latest and isinstance(version, int) and version > latest:
        raise ConfigError(f"{path} has format {version}, which needs a later Demur.")
    return fields


def validated(fields: object, shape: type[Stored], path: Path) -> Stored:
    try:
        return shape.model_validate(fields)
    except ValidationError as error:
        field, problem = first_problem(error)
        raise ConfigError(f"{field} in {path}: {problem}" if field else f"{path}: {problem}") from None


def write_whole(path: Path, text: str, mode: int = 0o666) -> None:
    try:
        with replacing(path, mode=mode) as file:
            file.write(text.encode())
    except OSError as error:
        raise StorageError(path, error.strerror) from None


@contextmanager
def replacing(path: Path, partial: Path | None = None, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Writes a file atomically: whoever reads meanwhile, or after a crash, gets the old or the new one."""
    partial = partial or partial_of(path)
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")
