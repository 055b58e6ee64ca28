"""What models have said, kept on disk so that a run resumes and a repeat costs nothing."""

import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from demur.core.errors import ConfigError
from demur.core.stored import StorageError

_FILE = "replies-1.sqlite"  # the number is the format's
Value = TypeVar("Value")


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "demur"


class Store:
    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds unmasked replies
            self._database = sqlite3.connect(self._path, timeout=60, isolation_level=None)
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = NORMAL")
            self._database.execute("CREATE TABLE IF NOT EXISTS kept (key BLOB PRIMARY KEY, value BLOB)")
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"Cannot use the cache in {folder}: {error}. See --cache.") from None

    def get(self, key: object, shape: TypeAdapter[Value]) -> Value | None:
        row = self._database.execute("SELECT value FROM kept WHERE key = ?", [_digest(key)]).fetchone()
        return shape.validate_json(zlib.decompress(row[0])) if row else None

    def put(self, key: object, shape: TypeAdapter[Value], value: Value) -> None:
        row = _digest(key), zlib.compress(shape.dump_json(value))
        try:
            self._database.execute("REPLACE INTO kept VALUES (?, ?)", row)
        except sqlite3.OperationalError as error:
            raise StorageError(self._path, error) from None

    async def kept(
        self, key: object, shape: TypeAdapter[Value], make: Callable[[], Awaitable[Value]]
    ) -> Value:
        if (value := self.get(key, shape)) is None:
            self.put(key, shape, value := await make())
        return value

    def close(self) -> None:
        self._database.close()


def _digest(key: object) -> bytes:
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).digest()
