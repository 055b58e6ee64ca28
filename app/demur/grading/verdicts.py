"""What a judge gives."""

from collections.abc import Sequence
from typing import Literal, Protocol

from demur.grading.rows import Row
from demur.text.claims import Claim

Verdict = Literal["right", "wrong", "unscored"]
Verdicts = dict[int, Verdict]  # by the fragment's number in its reply


class Judge(Protocol):
    async def grade(self, row: Row, question: str, fragments: Sequence[Claim]) -> Verdicts:
        """A claim that is left out is unscored."""


def claims_among(fragments: Sequence[Claim]) -> list[int]:
    return [at for at, fragment in enumerate(fragments) if fragment.spans]


def text_of(fragments: Sequence[Claim]) -> str:
    return "".join(claim.fragment.text for claim in fragments)


def wrong_from(steps: Sequence[int], first_wrong: int | None) -> Verdicts:
    """What follows a wrong step rests on it."""
    return {at: "right" if first_wrong is None or at < first_wrong else "wrong" for at in steps}
