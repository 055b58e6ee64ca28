"""A request's passages, read once for all its choices and prompts, and beside the event loop."""

import asyncio
from collections.abc import Sequence
from weakref import WeakValueDictionary

from demur.text.passages import Pieces
from demur.text.words import stems_in


class PassageIndex:
    def __init__(self, passages: Sequence[str], length: int) -> None:
        self.passages = passages
        self.length = length
        self._reading: asyncio.Future[tuple[Pieces, set[str]]] | None = None

    async def read(self) -> tuple[Pieces, set[str]]:
        """With the stems of all their words."""
        self._reading = self._reading or asyncio.ensure_future(asyncio.to_thread(self._read))
        return await asyncio.shield(self._reading)

    def _read(self) -> tuple[Pieces, set[str]]:
        return Pieces(self.passages, self.length), stems_in("\n".join(self.passages))


_in_use: WeakValueDictionary[object, PassageIndex] = WeakValueDictionary()


def index_of(passages: Sequence[str], length: int) -> PassageIndex:
    key = asyncio.get_running_loop(), length, tuple(passages)
    return _in_use.setdefault(key, PassageIndex(passages, length))
