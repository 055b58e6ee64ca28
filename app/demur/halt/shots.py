"""Picks the examples that go before a question."""

import hashlib
import math
from collections.abc import Mapping, Sequence

from demur.core.messages import Message, is_system

_MAX_SETS = 8
_PROMPTS_TO_A_SET = 32

Shot = tuple[str, str]  # a question and its reference


class Shots:
    """Many prompts share a set, so that an engine's prefix cache reads it once and not for each."""

    def __init__(self, pool: Mapping[str, Shot], count: int) -> None:
        """The pool is keyed by each prompt's digest."""
        self._pool, self._count = pool, count
        sets = max(1, min(_MAX_SETS, math.ceil(len(pool) / _PROMPTS_TO_A_SET)))
        # By hash, so that more rows leave most sets, and with them the cached samples, as they were.
        self._sets = [
            sorted(pool, key=lambda digest: _hash(f"{number}{digest}"))[: count + 1] for number in range(sets)
        ]

    def set_of(self, digest: str) -> int:
        return _hash(digest) % len(self._sets)

    def before(self, digest: str) -> list[Shot]:
        others = [other for other in self._sets[self.set_of(digest)] if other != digest]
        return [self._pool[other] for other in others[: self._count]]


def with_shots(messages: Sequence[Message], shots: Sequence[Shot]) -> list[Message]:
    start = next((at for at, turn in enumerate(messages) if not is_system(turn)), len(messages))
    turns = [
        {"role": role, "content": text}
        for shot in shots
        for role, text in zip(("user", "assistant"), shot, strict=True)
    ]
    return [*messages[:start], *turns, *messages[start:]]


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])
