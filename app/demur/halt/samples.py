"""A prompt's sampled answers with their grades, as they are stored."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field

from demur.core.messages import Message, text_of
from demur.datasets.judges.base import Verdict
from demur.halt.options import DEPENDENT, Domain


class Piece(NamedTuple):
    """A fragment of an answer."""

    text: str
    verdict: Verdict | None  # None if it is no claim
    lead: int = 0  # length of the indent and marks before its words
    confidence: float | None = None  # a profile's, where the verdict is only its guess

    @property
    def chance(self) -> float | None:
        """That it is right, if it was graded."""
        if self.confidence is None and self.verdict in ("right", "wrong"):
            return float(self.verdict == "right")
        return self.confidence


class Sample(BaseModel, extra="forbid"):
    pieces: list[Piece]
    is_whole: bool = True  # or else it ran into the limit on tokens

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces).strip()

    @property
    def verdicts(self) -> list[Verdict]:
        return [piece.verdict for piece in self.pieces if piece.verdict]

    @property
    def is_graded(self) -> bool:
        """Whether the judge scored the sample. One that claims nothing needs no grade."""
        return set(self.verdicts) != {"unscored"}

    @property
    def is_flawless(self) -> bool:
        return self.is_whole and "right" in self.verdicts and "wrong" not in self.verdicts

    def sound_steps(self) -> list[Piece]:
        """The steps before the first wrong one, or before an unscored one where it may have gone wrong."""
        if "wrong" not in self.verdicts:
            return self.pieces if "right" in self.verdicts else []
        first = next(at for at, piece in enumerate(self.pieces) if piece.verdict in ("wrong", "unscored"))
        return self.pieces[:first]


def exact_key(messages: Sequence[Message]) -> str:
    return json.dumps([(turn["role"], text_of(turn)) for turn in messages])


class Sampled(BaseModel, extra="forbid"):
    """A line of samples.jsonl."""

    domain: Domain
    messages: list[Message] = Field(min_length=1)  # without the shots
    reference: list[Piece]
    samples: list[Sample] = Field(min_length=1)

    @property
    def graded(self) -> list[Sample]:
        """One that broke off before its first claim tells nothing, unless the target needs no grade."""
        needs_none = self.domain == "chat" or (self.domain == "passages" and self.reference)
        return [
            each for each in self.samples if each.is_graded and (each.verdicts or each.is_whole or needs_none)
        ]

    @property
    def is_dependent(self) -> bool:
        return self.domain in DEPENDENT
