"""Finds the passages that a request brings, and the pieces of them that bear on a statement."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from demur.core.messages import Message, text_of
from demur.text.words import stems_in

_OPENING = re.compile(r"<source(?:\s[^<>]*+)?>")
_CLOSING_TAGS = re.compile(r"\A(?:\s*+</\w++>)++")
_CHUNKS_IN_A_PIECE = 3


def passages_in(messages: Sequence[Message]) -> list[str]:
    """Tool results, and `<source>` tags. A model's own earlier turns are no source."""
    found = []
    for message in messages:
        if message["role"] in ("tool", "function"):
            found.append(text_of(message))
        elif message["role"] != "assistant":
            # From the last opening tag, since a frontend's instructions mention the tag before they use it.
            closed = (_OPENING.split(part) for part in text_of(message).split("</source>")[:-1])
            found += (parts[-1] for parts in closed if len(parts) > 1)
    return [text.strip() for text in found if text.strip()]


def beside_sources(text: str) -> str:
    """What a message asks, without the passages that a frontend has put before it or after it."""
    after = _CLOSING_TAGS.sub("", text.rpartition("</source>")[2]) if "</source>" in text else text
    return after.strip() or text.partition("<source")[0].strip()


class Pieces:
    """Passages, served in pieces of at most `length` characters."""

    def __init__(self, passages: Sequence[str], length: int) -> None:
        self.length = length
        self._chunks = ["\n\n".join(passages)]
        if len(self._chunks[0]) > length:
            size = length // _CHUNKS_IN_A_PIECE
            chunk = re.compile(
                rf".{{1,{size}}}(?:[.!?]\s|[。\n]|\Z)|.{{1,{size}}}\s|.{{1,{size}}}", re.DOTALL
            )
            self._chunks = [text.strip() for passage in passages for text in chunk.findall(passage)]
        self._stems = [stems_in(chunk) for chunk in self._chunks]
        self._counts = Counter(stem for stems in self._stems for stem in stems)

    def bearing_on(self, statement: str) -> Iterator[str]:
        """Those that share its rarest words come first. Chunks from far apart can support it together."""
        wanted = stems_in(statement)
        overlaps = [
            sum(math.log1p(len(self._chunks) / self._counts[stem]) for stem in sorted(wanted & stems))
            for stems in self._stems
        ]
        ranked = sorted(range(len(self._chunks)), key=lambda at: -overlaps[at])
        for start in range(0, len(ranked), _CHUNKS_IN_A_PIECE):
            yield "\n".join(self._chunks[at] for at in sorted(ranked[start : start + _CHUNKS_IN_A_PIECE]))
