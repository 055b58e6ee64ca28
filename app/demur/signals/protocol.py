"""What the guard knows of a signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from demur.core.errors import CheckError
from demur.policy.decision import Rating
from demur.policy.report import Note
from demur.text.claims import Claim


@dataclass(frozen=True, slots=True)
class Assessment:
    ratings: Sequence[Sequence[Rating]]  # for each claim; none where it has nothing to rate
    uncertainty: float | None = None  # of the whole reply, if the signal has its own
    note: Note | None = None  # for the report


class Signal(Protocol):
    """One instance follows one choice."""

    waits_for_reply: bool

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        """Rates the next claims, or raises CheckError. `reasoned` is the reasoning that came meanwhile."""


class NoSignal:
    """For a reply that is skipped, and read only for the model's own abstention."""

    waits_for_reply = False

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        return Assessment([()] * len(claims))


@dataclass
class FailedSignal:
    """Stands in for a signal that is known not to work."""

    reason: str
    waits_for_reply: bool = False

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        raise CheckError(self.reason)
