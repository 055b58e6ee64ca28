"""A reply's deltas in a tenth of the memory, for the time until it is recorded."""

from collections.abc import Iterator, Sequence
from typing import overload

from msgspec.msgpack import Decoder, Encoder

from demur.engines.base import Delta
from demur.text.tokens import Rival, Token

_pack = Encoder().encode
_unpack = Decoder(tuple[int, str, str, list[tuple[str, float, tuple[Rival, ...], float | None]]]).decode


class PackedDeltas(Sequence[Delta]):
    def __init__(self) -> None:
        self._deltas: list[bytes | Delta] = []

    def append(self, delta: Delta) -> None:
        if delta.finish_reason or delta.tool_calls or delta.message_fields:
            self._deltas.append(delta)
        else:
            tokens = [(token.text, token.logprob, token.rivals, token.resumed_at) for token in delta.tokens]
            self._deltas.append(_pack((delta.index, delta.text, delta.reasoning, tokens)))

    def __len__(self) -> int:
        return len(self._deltas)

    def __iter__(self) -> Iterator[Delta]:
        return map(_unpacked, self._deltas)

    @overload
    def __getitem__(self, at: int) -> Delta: ...

    @overload
    def __getitem__(self, at: slice) -> list[Delta]: ...

    def __getitem__(self, at: int | slice) -> Delta | list[Delta]:
        return (
            list(map(_unpacked, self._deltas[at])) if isinstance(at, slice) else _unpacked(self._deltas[at])
        )


def _unpacked(kept: bytes | Delta) -> Delta:
    if isinstance(kept, Delta):
        return kept
    index, text, reasoning, tokens = _unpack(kept)
    return Delta(index, text, reasoning, [Token(*token) for token in tokens])
