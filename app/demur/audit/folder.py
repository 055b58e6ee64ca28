"""The folder of a record: its replies, and the small files that they refer to."""

import hashlib
import hmac
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from demur.audit.record import FORMAT, ModelSnapshot, RecordHeader
from demur.audit.segments import lines_of, open_private, owned_like, replacing_privately, segments_in
from demur.config.loading import read_profile
from demur.core.errors import ConfigError, DataError
from demur.core.files import read_stored
from demur.policy.profile import Profile

Shape = TypeVar("Shape", bound=RecordHeader)
Part = Literal["setups", "profiles", "draws", "forgotten"]
_KEY = "hash.key"


def digest_of(stored: BaseModel) -> str:
    return hashlib.sha256(stored.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]


class RecordFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = 0  # lines that the last reading could not read

    def exists(self) -> bool:
        return (self.path / _KEY).exists()

    @classmethod
    def create(cls, path: Path) -> "RecordFolder":
        """Makes the folder, or opens the one that another replica has made."""
        with faults_of(path):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (path / _KEY).exists():
                draft = path / f".{secrets.token_hex(8)}.partial"
                try:
                    with os.fdopen(open_private(draft, os.O_WRONLY | os.O_CREAT), "w") as file:
                        file.write(secrets.token_hex(32))
                    with suppress(FileExistsError):
                        os.link(draft, path / _KEY)
                finally:
                    draft.unlink(missing_ok=True)
        return cls.open(path)

    @classmethod
    def open(cls, path: Path) -> "RecordFolder":
        folder = cls(path)
        with faults_of(path):
            if not folder.exists():
                raise DataError(f"{path} is not an audit record. `demur serve --audit {path}` starts one.")
            folder.hashed("user", "")  # whether the key can be read
        return folder

    def hashed(self, kind: Literal["user", "chat"], name: str) -> str:
        return hmac.new(self._key, f"{kind}:{name.strip()}".encode(), "sha256").hexdigest()[:32]

    def records(
        self,
        shape: type[Shape],
        may_match: Callable[[bytes], bool] | None = None,
        *,
        newest_first: bool = False,
    ) -> Iterator[Shape]:
        """Reads the records one at a time. A line that `may_match` rejects is not parsed."""
        self.damaged = 0
        with faults_of(self.path):
            for segment in segments_in(self.path)[:: -1 if newest_first else 1]:
                for line in filter(may_match, lines_of(segment)):
                    if record := parsed(line, shape):
                        yield record
                    else:
                        self.damaged += 1

    def files(self, part: Part) -> list[Path]:
        return sorted(self.path.glob(f"{part}/*.json"))

    def file(self, part: Part, name: str) -> Path:
        return self.path / part / f"{name}.json"

    def store(self, part: Part, name: str, stored: BaseModel) -> None:
        path = self.file(part, name)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        owned_like(path.parent, self.path / _KEY)
        # Replicas may store the same one at once.
        with replacing_privately(path, path.with_name(f".{secrets.token_hex(8)}.partial")) as file:
            file.write(stored.model_dump_json().encode())

    def setup(self, name: str) -> ModelSnapshot:
        return read_stored(self.file("setups", name), ModelSnapshot, FORMAT)

    def profile(self, name: str) -> Profile:
        return read_profile(self.file("profiles", name))

    @cached_property
    def _key(self) -> bytes:
        return (self.path / _KEY).read_bytes()


def parsed(line: bytes, shape: type[Shape]) -> Shape | None:
    """The record on a line, or None if the line is damaged."""
    try:
        return shape.model_validate_json(line)
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("format",) and isinstance(
            found := from_json(line).get("format"), int
        ):
            raise ConfigError(f"The record has format {found}, which needs a later Demur.") from None
        return None


@contextmanager
def faults_of(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot use {error.filename or path}: {error.strerror}.") from None
