"""A generated token and its probability."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

_SPECIAL = re.compile(r"<[^\s<>]+>|\[/?[A-Z_]+\]")


class Rival(NamedTuple):
    """An entry of a token's top list, which may be the token itself."""

    text: str
    logprob: float


@dataclass(slots=True)  # never changed, but a frozen one takes thrice as long to make
class Token:
    """`text` is empty for a piece of a character that a later token completes."""

    text: str
    logprob: float
    rivals: tuple[Rival, ...] = ()
    resumed_at: float | None = None  # the confidence of an adapter that had abstained in this token's place

    @property
    def probability(self) -> float:
        return math.exp(self.logprob)


def is_special(spelling: str) -> bool:
    """Whether a token looks like `<|im_end|>` or `[/INST]`."""
    return bool(_SPECIAL.fullmatch(spelling))


def is_wordless(spelling: str) -> bool:
    return is_special(spelling) or not any(map(str.isalnum, spelling))
