"""Engines behind the store."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import asdict, dataclass, replace

from pydantic import ConfigDict, TypeAdapter

from demur.config.adapters import Adapter, adapters_of
from demur.config.settings import Settings
from demur.core.json import without
from demur.engines.completion import complete
from demur.engines.fingerprint import identify
from demur.engines.opening import Engines
from demur.engines.protocol import Delta, Engine, EngineEvent, Entailment, Generation, ModelInfo
from demur.evaluation.store import Store
from demur.policy.fingerprint import Identity

_EVENTS: TypeAdapter[list[EngineEvent]] = TypeAdapter(
    list[EngineEvent], config=ConfigDict(ser_json_inf_nan="constants")
)
_IDENTITIES = TypeAdapter(list[Identity])
_ENTAILED = TypeAdapter(tuple[float, int])


def cached(engines: Engines, settings: Settings, store: Store) -> Engines:
    adapters = {} if settings.upstream else adapters_of(settings)
    return Engines(
        CachedEngine(engines.served, store, adapters),
        CachedEngine(engines.checker, store) if engines.checker else None,
        CachedEntailment(engines.entailment, settings.entailment_model, store)
        if engines.entailment
        else None,
    )


class CachedEngine:
    def __init__(self, engine: Engine, store: Store, adapters: Mapping[str, Adapter] | None = None) -> None:
        self._engine = engine
        self._adapters = adapters or {}
        self._store = store
        self._editions: dict[str, int | str] = {}
        self._lock = asyncio.Lock()

    async def generate(self, generation: Generation) -> AsyncGenerator[EngineEvent, None]:
        key = await self._key(generation)
        for event in await self._store.kept(key, _EVENTS, lambda: self._whole(generation)):
            yield event

    async def models(self) -> list[ModelInfo]:
        return await self._engine.models()

    async def aclose(self) -> None:
        await self._engine.aclose()

    async def _whole(self, generation: Generation) -> list[EngineEvent]:
        async with aclosing(self._engine.generate(generation)) as events:
            # The entries say again what the tokens do, for clients.
            return [replace(e, logprob_entries=()) if isinstance(e, Delta) else e async for e in events]

    async def _key(self, generation: Generation) -> object:
        async with self._lock:
            if generation.model not in self._editions:
                self._editions[generation.model] = await self._edition(generation.model)
        assert generation.prompt is None
        asked = without(asdict(generation), "running_usage", "prompt", "schema")
        return [self._editions[generation.model], asked]

    async def _edition(self, model: str) -> int | str:
        """Which of the models that have had this name it is. New weights must not get old replies."""
        if adapter := self._adapters.get(model):  # one that is trained again can have much the same probes
            base = next(info.parent for info in await self._engine.models() if info.name == model)
            return f"{base} {await self._edition(str(base))} {adapter.digest()}"
        identity = await identify(self._engine, model)
        if not identity.probes[0].steps:  # with no logprobs, its words must tell
            asked = [{"role": "user", "content": identity.probes[0].prompt}]
            generation = Generation(model, asked, {"temperature": 0, "max_tokens": 48})
            return (await complete(self._engine.generate(generation))).first.text
        known = self._store.get(["identities", model], _IDENTITIES) or []
        for edition, other in enumerate(known):
            if identity.matches(other):
                return edition
        self._store.put(["identities", model], _IDENTITIES, [*known, identity])
        return len(known)


@dataclass(frozen=True, slots=True)
class CachedEntailment:
    entailment: Entailment
    name: str | None
    store: Store

    async def entails(self, passage: str, statement: str) -> tuple[float, int]:
        key = ["entails", self.name, passage, statement]
        return await self.store.kept(key, _ENTAILED, lambda: self.entailment.entails(passage, statement))
