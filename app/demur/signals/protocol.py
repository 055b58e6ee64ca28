"""What the guard knows of a signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from demur.core.errors import CheckError
from demur.policy.decision import Rating
from demur.text.claims import Claim


@dataclass(frozen=True, slots=True)
class Assessment:
    ratings: Sequence[Sequence[Rating]]  # for each claim; none where it has nothing to rate
    uncertainty: float | None = None  # of the whole reply, if the signal has its own


class Signal(Protocol):
    """One instance follows one choice."""

    waits_for_reply: bool
    check_tokens: int  # spent so far, failed checks included

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        """Rates the next claims, or raises CheckError. `reasoned` is the reasoning that came meanwhile."""


@dataclass
class FailedSignal:
    """Stands in for a signal that is known not to work."""

    reason: str
    waits_for_reply: bool = False
    check_tokens: int = 0

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        raise CheckError(self.reason)
