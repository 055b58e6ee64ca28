"""Each model's fingerprint, taken again now and then and after a restart. Weights change under a name."""

import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from demur.config.settings import Settings
from demur.core.errors import DemurError
from demur.engines.fingerprint import identify
from demur.engines.opening import Engines
from demur.engines.probe_lock import ProbeLock
from demur.engines.protocol import Engine
from demur.policy.fingerprint import Identity


@dataclass(slots=True)
class _Taken:
    identity: Identity | None = None
    at: float = -math.inf
    life: int = 0  # of the engines, before it was taken
    lock: ProbeLock = field(default_factory=ProbeLock)


class Fingerprints:
    """For the record. The same object stands for a model as long as its weights do not change."""

    def __init__(self, engines: Engines, settings: Settings) -> None:
        self._engines = engines
        self._settings = settings
        self._taken: dict[tuple[int, str], _Taken] = defaultdict(_Taken)

    async def of_served(self, model: str) -> Identity | None:
        return await self._of(self._engines.served, model)

    async def of_checker(self) -> Identity | None:
        return await self._of(self._engines.asked, self._settings.checker) if self._settings.checker else None

    def doubt_all(self) -> None:
        for taken in self._taken.values():
            taken.at = -math.inf

    async def _of(self, engine: Engine, model: str) -> Identity | None:
        """While the engine is away, the last one: that is what wrote the reply."""
        taken, asked_at = self._taken[id(engine), model], time.monotonic()
        with suppress(DemurError):
            async with taken.lock:
                life = await self._engines.life()
                if asked_at - taken.at >= self._settings.probe_interval or life != taken.life:
                    fresh = await identify(engine, model)
                    if not (taken.identity and taken.identity.is_same_model(fresh)):
                        taken.identity = fresh
                    taken.at, taken.life = time.monotonic(), life
        return taken.identity
