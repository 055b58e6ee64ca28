"""Keeps what models have said on disk, so that a run resumes and a repeat costs nothing."""

import asyncio
import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, closing, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TypeVar

from pydantic import ConfigDict, TypeAdapter

from demur.config.adapters import Adapter, adapters_of
from demur.config.settings import Settings
from demur.core.errors import ConfigError
from demur.core.files import StorageError
from demur.core.messages import without
from demur.engines.base import Delta, Engine, EngineEvent, Entailment, Generation, ModelInfo, complete
from demur.engines.opening import Engines, open_engines
from demur.engines.probes import identify, place_among
from demur.policy.profile import Fingerprint
from demur.text.tokens import Token

_FILE = "replies-1.sqlite"  # the number is the format's
Kept = TypeVar("Kept")

_EVENTS: TypeAdapter[list[EngineEvent]] = TypeAdapter(
    list[EngineEvent], config=ConfigDict(ser_json_inf_nan="constants")
)
_TOKENS: TypeAdapter[list[Token]] = TypeAdapter(list[Token], config=ConfigDict(ser_json_inf_nan="constants"))
_IDENTITIES = TypeAdapter(list[Fingerprint])
_ENTAILED = TypeAdapter(tuple[float, int])


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "demur"


class ReplyStore:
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

    def get(self, key: object, shape: TypeAdapter[Kept]) -> Kept | None:
        row = self._database.execute("SELECT value FROM kept WHERE key = ?", [_digest(key)]).fetchone()
        return shape.validate_json(zlib.decompress(row[0])) if row else None

    def put(self, key: object, shape: TypeAdapter[Kept], value: Kept) -> None:
        row = _digest(key), zlib.compress(shape.dump_json(value))
        try:
            self._database.execute("REPLACE INTO kept VALUES (?, ?)", row)
        except sqlite3.OperationalError as error:
            raise StorageError(self._path, error) from None

    async def kept(self, key: object, shape: TypeAdapter[Kept], make: Callable[[], Awaitable[Kept]]) -> Kept:
        if (value := self.get(key, shape)) is None:
            self.put(key, shape, value := await make())
        return value

    def close(self) -> None:
        self._database.close()


def _digest(key: object) -> bytes:
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).digest()


@asynccontextmanager
async def cached_engines(settings: Settings, store: ReplyStore | None = None) -> AsyncIterator[Engines]:
    """The settings' engines, behind the store or else the usual one."""
    with nullcontext(store) if store else closing(ReplyStore(default_folder())) as store:
        engines, adapters = open_engines(settings), {} if settings.upstream else adapters_of(settings)
        cached = Engines(
            CachedEngine(engines.served, store, adapters),
            CachedEngine(engines.checker, store) if engines.checker else None,
            CachedEntailment(engines.entailment, settings.entailment_model, store)
            if engines.entailment
            else None,
            fallback=CachedEngine(engines.fallback, store) if engines.fallback else None,
        )
        async with aclosing(cached):
            yield cached


class CachedEngine:
    def __init__(
        self, engine: Engine, store: ReplyStore, adapters: Mapping[str, Adapter] | None = None
    ) -> None:
        self._engine = engine
        self._adapters = adapters or {}
        self._store = store
        self._editions: dict[str, int | str] = {}
        self._lock = asyncio.Lock()

    async def generate(self, generation: Generation) -> AsyncGenerator[EngineEvent, None]:
        key = await self._key(generation)
        for event in await self._store.kept(key, _EVENTS, lambda: self._whole(generation)):
            yield event

    async def score(self, generation: Generation, reply: str) -> list[Token]:
        key = ["score", await self._key(generation), reply]
        return await self._store.kept(key, _TOKENS, lambda: self._engine.score(generation, reply))

    async def models(self) -> list[ModelInfo]:
        return await self._engine.models()

    async def aclose(self) -> None:
        await self._engine.aclose()

    async def _whole(self, generation: Generation) -> list[EngineEvent]:
        async with aclosing(self._engine.generate(replace(generation, passes_fields=True))) as events:
            # The entries say again what the tokens do, for clients.
            return [replace(e, logprob_entries=()) if isinstance(e, Delta) else e async for e in events]

    async def _key(self, generation: Generation) -> object:
        async with self._lock:
            if generation.model not in self._editions:
                self._editions[generation.model] = await self._edition(generation.model)
        asked = without(asdict(generation), "running_usage", "schema", "passes_fields")
        if generation.prompt is None:
            del asked["prompt"]  # the keys of chats were stored without it
        return [self._editions[generation.model], asked]

    async def _edition(self, model: str) -> int | str:
        """Tells apart the models that have had this name, so that new weights get no old replies."""
        if adapter := self._adapters.get(model):  # one that is trained again can have much the same probes
            base = next(info.parent for info in await self._engine.models() if info.name == model)
            return f"{base} {await self._edition(str(base))} {adapter.digest()}"
        identity = await identify(self._engine, model)
        if not any(identity.probes[0].steps):  # with no logprobs, its words must tell
            asked = [{"role": "user", "content": identity.probes[0].prompt}]
            generation = Generation(model, asked, {"temperature": 0, "max_tokens": 48})
            opening = (await complete(self._engine.generate(generation))).first
            return opening.reasoning + opening.text
        known = self._store.get(["identities", model], _IDENTITIES) or []
        if (edition := await place_among(self._engine, identity, known)) is None:
            edition = len(known)
            known.append(identity)
        elif not known[edition].raw_probes:  # or it would go on matching all models of a family that thinks
            known[edition].raw_probes = identity.raw_probes
        self._store.put(["identities", model], _IDENTITIES, known)
        return edition


@dataclass(frozen=True, slots=True)
class CachedEntailment:
    entailment: Entailment
    name: str | None
    store: ReplyStore

    async def entails(self, passage: str, statement: str) -> tuple[float, int]:
        key = ["entails", self.name, passage, statement]
        return await self.store.kept(key, _ENTAILED, lambda: self.entailment.entails(passage, statement))
