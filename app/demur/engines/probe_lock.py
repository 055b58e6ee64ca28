"""Lets one request probe an engine for all that wait."""

import asyncio
from copy import copy

from demur.core.errors import EngineError


class ProbeLock:
    """Its waiters share the holder's failure. Or else each would wait out a frozen engine in its turn."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._failure: EngineError | None = None

    async def __aenter__(self) -> None:
        earlier = self._failure
        await self._lock.acquire()
        if self._failure and self._failure is not earlier:
            self._lock.release()
            raise copy(self._failure)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, EngineError):
            self._failure = copy(error)
        self._lock.release()
