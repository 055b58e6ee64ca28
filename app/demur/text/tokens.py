"""A generated token and its probability."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Rival(NamedTuple):
    """An entry of a token's top list, which may be the token itself."""

    text: str
    logprob: float


@dataclass(frozen=True, slots=True)
class Token:
    """`text` is empty for a piece of a character that a later token completes."""

    text: str
    logprob: float
    rivals: tuple[Rival, ...] = ()

    @property
    def probability(self) -> float:
        return math.exp(self.logprob)
