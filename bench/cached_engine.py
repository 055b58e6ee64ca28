"""The embedded engine behind a cache on disk, so that a run resumes and a repeat costs nothing."""

import hashlib
import json
import os
from collections.abc import AsyncGenerator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from demur.core.json import without
from demur.engines.protocol import Engine, EngineEvent, Generation, ModelInfo

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "demur" / "bench"
_EVENTS = TypeAdapter(list[EngineEvent])


class CachedEngine:
    def __init__(self, model: str) -> None:
        self._model = model
        CACHE.mkdir(parents=True, exist_ok=True)

    @cached_property
    def _engine(self) -> Engine:
        from demur.engines.local.engine import LocalEngine

        return LocalEngine(self._model, {})

    async def generate(self, generation: Generation) -> AsyncGenerator[EngineEvent, None]:
        request = without(asdict(generation), "running_usage")
        key = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
        path = CACHE / f"{key}.json"
        if not path.exists():
            events = [event async for event in self._engine.generate(generation)]
            partial = path.with_suffix(".partial")
            partial.write_bytes(_EVENTS.dump_json(events))
            partial.replace(path)
        for event in _EVENTS.validate_json(path.read_bytes()):
            yield event

    async def models(self) -> list[ModelInfo]:
        return [ModelInfo(self._model, created=0)]

    async def aclose(self) -> None:
        if "_engine" in vars(self):
            await self._engine.aclose()
