"""A reply's deltas in a fraction of the memory, for the time until it is recorded."""

import zlib
from collections.abc import Iterator, Sequence
from typing import overload

from msgspec import Raw
from msgspec.msgpack import Decoder, Encoder

from demur.engines.base import Delta
from demur.text.tokens import Rival, Token

_BLOCK = 24  # deltas that are compressed together
_Plain = tuple[int, str, str, list[tuple[str, float, tuple[Rival, ...], float | None]]]
_pack = Encoder().encode
_unpack = Decoder(list[_Plain]).decode


class PackedDeltas(Sequence[Delta]):
    """For reading in order: an index unpacks them all."""

    def __init__(self) -> None:
        self._closed: list[bytes | Delta] = []
        self._open: list[Raw] = []
        self._count = 0

    def append(self, delta: Delta) -> None:
        self._count += 1
        if delta.finish_reason or delta.tool_calls or delta.message_fields:
            self._close()
            self._closed.append(delta)
            return
        tokens = [(token.text, token.logprob, token.rivals, token.resumed_at) for token in delta.tokens]
        self._open.append(Raw(_pack((delta.index, delta.text, delta.reasoning, tokens))))
        if len(self._open) == _BLOCK:
            self._close()

    def _close(self) -> None:
        if self._open:
            self._closed.append(zlib.compress(_pack(self._open), level=1))
            self._open = []

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Delta]:
        self._close()
        for kept in self._closed:
            if isinstance(kept, Delta):
                yield kept
                continue
            for index, text, reasoning, tokens in _unpack(zlib.decompress(kept)):
                yield Delta(index, text, reasoning, [Token(*token) for token in tokens])

    @overload
    def __getitem__(self, at: int) -> Delta: ...

    @overload
    def __getitem__(self, at: slice) -> list[Delta]: ...

    def __getitem__(self, at: int | slice) -> Delta | list[Delta]:
        return list(self)[at]
