"""What the guard knows of a signal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from demur.policy.decision import Rating
from demur.policy.policy import with_odds_times
from demur.policy.profile import logit
from demur.policy.report import Note
from demur.text.claims import Claim


@dataclass(slots=True)
class Assessment:
    ratings: Sequence[Sequence[Rating]]  # for each claim; none where it has nothing to rate
    uncertainty: float | None = None  # of the whole reply, if the signal has its own
    note: Note | None = None  # for the report


class Signal(Protocol):
    """A source of confidences. One instance follows one choice."""

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        """Rates the next claims, or raises CheckError. `reasoned` is the reasoning that came meanwhile."""


class Rescaled:
    """A signal under another method's threshold. Its confidences are moved so that the two defaults meet."""

    def __init__(self, signal: Signal, own_threshold: float, threshold: float) -> None:
        self._signal = signal
        self._odds = math.exp(logit(threshold) - logit(own_threshold))

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        found = await self._signal.assess(claims, reasoned)
        ratings = [
            [each._replace(confidence=with_odds_times(each.confidence, self._odds)) for each in rated]
            for rated in found.ratings
        ]
        return replace(found, ratings=ratings)


class ProseAndFields:
    def __init__(self, prose: Signal, fields: Signal) -> None:
        self._prose = prose
        self._fields = fields

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        leaves = [claim for claim in claims if claim.fragment.leaf]
        if not leaves:
            return await self._prose.assess(claims, reasoned)
        others = [claim for claim in claims if not claim.fragment.leaf]
        prose = (
            await self._prose.assess(others, reasoned)
            if any(each.spans for each in others)
            else Assessment([()] * len(others))
        )
        rated = {False: iter(prose.ratings), True: iter((await self._fields.assess(leaves, ())).ratings)}
        return replace(prose, ratings=[next(rated[bool(claim.fragment.leaf)]) for claim in claims])
